// The view of two models. Intervals and verdicts were worked out when the site was built.
"use strict";

{
  const { element, number } = knowprobe;
  const form = document.getElementById("pair");
  const summary = document.getElementById("summary");
  const { a: first, b: second, swap } = form.elements;
  const VERDICTS = { 1: ["A is better", "side-a"], 0: ["not separated", "tie"], "-1": ["B is better", "side-b"] };

  const scoreCell = (line) =>
    element("td", {}, ...(line?.score ? knowprobe.estimate(line.score, 2) : [element("span", { className: "none" }, "no score")]));

  function notesCell(lines) {
    const notes = lines.flatMap((line, side) => (line?.notes.length ? [`${"AB"[side]}: ${line.notes.join("; ")}`] : []));
    if (notes.length === 2 && notes[0].slice(1) === notes[1].slice(1)) notes.splice(0, 2, `Both${notes[0].slice(1)}`);
    const list = element("ul", { className: "notes" }, ...notes.map((note) => element("li", {}, note)));
    return element("td", { className: "text" }, notes.length ? list : "");
  }

  // Fills the row, and returns the verdict if there is one.
  function fill(row, a, b) {
    const [margin, verdict] = a?.rivals[second.selectedIndex] ?? [];
    let change = [""];
    let words = element("span", { className: "none" }, "not comparable");
    if (margin !== undefined) {
      const [value, share] = [b.score.value - a.score.value, a.score.share];
      const widest = !share ? Infinity : a.score.low < 0 || b.score.low < 0 ? 2 : 1;
      const [low, high] = [Math.max(value - margin, -widest), Math.min(value + margin, widest)];
      change = knowprobe.estimate({ value, low, high, share }, 2, true);
      words = element("span", { className: `badge ${VERDICTS[verdict][1]}` }, VERDICTS[verdict][0]);
    }
    const cells = [element("td", {}, ...change), element("td", { className: "text brief" }, words)];
    row.replaceChildren(row.cells[0], scoreCell(a), scoreCell(b), ...cells, notesCell([a, b]));
    row.hidden = !a && !b;
    return verdict;
  }

  function relations(row, a, b, open) {
    const share = a.score.share;
    const groups = a.groups.map((group, place) => ({ ...group, a: group.value, b: b.groups[place].value }));
    groups.sort((x, y) => y.b - y.a - (x.b - x.a));
    const values = groups.flatMap((group) => [group.a, group.b]);
    const [low, high] = [values.reduce((x, y) => Math.min(x, y), 0), values.reduce((x, y) => Math.max(x, y), 1e-9)];
    const at = (value) => (100 * (value - low)) / (high - low);
    const mark = (className, from, to = from) => {
      const node = element("i", { className });
      node.style.left = `${at(Math.min(from, to))}%`;
      if (className === "gap") node.style.width = `${Math.abs(at(to) - at(from))}%`;
      return node;
    };
    const lines = groups.map((group) => {
      const about = `${group.label ? `${group.name} · ` : ""}${group.items.toLocaleString("en")} items`;
      const marks = [mark("gap", group.a, group.b), mark("side-a", group.a), mark("side-b", group.b)];
      return element(
        "tr",
        {},
        element("th", { scope: "row" }, `${group.label || group.name} `, element("small", {}, about)),
        element("td", {}, number(group.a, share, 1)),
        element("td", {}, number(group.b, share, 1)),
        element("td", {}, number(group.b - group.a, share, 1, true)),
        element("td", { className: "track" }, element("div", {}, ...marks)),
      );
    });
    const scale = `${number(low, share, 0)} to ${number(high, share, 0)}`;
    const heads = ["Relation", "A", "B", "B − A", scale].map((text) => element("th", { scope: "col" }, text));
    const table = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...lines));
    const title = element("summary", {}, `${row.dataset.task} by relation `, element("small", {}, row.dataset.metric));
    return element("details", { open }, title, table);
  }

  async function show() {
    const chosen = [first.value, second.value];
    const sides = await Promise.all(chosen.map((slug) => knowprobe.load(`data/models/${slug}.js`)));
    if (first.value !== chosen[0] || second.value !== chosen[1]) return; // A later choice has overtaken this one.
    const names = [first, second].map((select) => select.selectedOptions[0].text);
    const verdicts = [];
    for (const section of document.querySelectorAll(".duel")) {
      const rows = [...section.querySelectorAll("[data-key]")];
      const details = [];
      for (const row of rows) {
        const [a, b] = sides.map((side) => side.lines.find((line) => line.key === row.dataset.key));
        const verdict = fill(row, a, b);
        if (verdict === undefined || !row.dataset.task) continue;
        verdicts.push(verdict);
        if (a.groups.length > 1) details.push(relations(row, a, b, !details.length));
      }
      section.querySelector(".relations").replaceChildren(...details);
      section.hidden = rows.every((row) => row.hidden);
      section.querySelectorAll("[data-side]").forEach((link, side) => {
        const textContent = [first, second][side].selectedOptions[0].dataset.short;
        Object.assign(link, { href: `models/${chosen[side]}.html`, title: names[side], textContent });
      });
    }
    const count = (verdict) => verdicts.filter((each) => each === verdict).length;
    summary.textContent = verdicts.length
      ? `Of ${verdicts.length} comparable task${verdicts.length === 1 ? "" : "s"}, ${names[0]} is better in ${count(1)} and ` +
        `${names[1]} in ${count(-1)}. The test cannot separate them in ${count(0)}.`
      : "These two runs are ranked in no task together.";
    knowprobe.remember({ a: chosen[0], b: chosen[1] });
  }

  const query = new URLSearchParams(location.search);
  const leaders = form.dataset.leaders.split(" ");
  const known = (slug) => [...first.options].some((option) => option.value === slug);
  first.value = [query.get("a"), ...leaders].find(known);
  second.value = [query.get("b"), ...leaders.filter((slug) => slug !== first.value), first.value].find(known);
  const update = () => show().catch((error) => (summary.textContent = error.message));
  form.onchange = update;
  swap.onclick = () => {
    [first.value, second.value] = [second.value, first.value];
    update();
  };
  update();
}
