// The front page: sorting, filters and the choice of tasks, all kept in the address.
"use strict";

{
  const { element } = knowprobe;
  const form = document.getElementById("filters");
  const filters = ["q", "family", "size", "show"];
  const boxes = [...document.querySelectorAll(".chips input")];
  let sort = "";

  const divisions = [...document.querySelectorAll(".division")].map((section) => {
    const table = section.querySelector("table");
    const headers = [...table.querySelectorAll("th[data-sort]")];
    // The board's own overall scores and order, to go back to.
    const own = new Map([...table.querySelectorAll("tbody tr, tfoot tr")].map((row) => [row, row.cloneNode(true)]));
    const boxes = [...section.querySelectorAll(".chips input")];
    return { section, table, headers, own, boxes, rows: [...table.tBodies[0].rows], choice: "" };
  });

  const keyOf = (header) => header.dataset.sort;
  const valueOf = (cell) => (cell?.dataset.v === undefined ? null : Number(cell.dataset.v));

  function setCell(cell, value, ...children) {
    cell.replaceChildren(...children);
    if (value === undefined) delete cell.dataset.v;
    else cell.dataset.v = value;
  }

  function restore(division) {
    for (const [row, original] of division.own) {
      row.toggleAttribute("data-ranked", original.hasAttribute("data-ranked"));
      for (const name of [".rank", ".overall"]) row.querySelector(name).replaceWith(original.querySelector(name).cloneNode(true));
    }
  }

  function recount(division, data, chosen) {
    const { scores, baseline, lacking } = knowprobe.overall(data[division.section.dataset.setting], chosen);
    for (const row of division.rows) {
      const [rank, overall] = [row.querySelector(".rank"), row.querySelector(".overall")];
      const score = scores.get(row.dataset.model);
      row.toggleAttribute("data-ranked", Boolean(score));
      if (score) {
        setCell(rank, score.rank, element("b", {}, score.rank));
        setCell(overall, score.value, ...knowprobe.estimate(score, 1));
      } else {
        const reason = `not ranked in ${lacking(row.dataset.model).join(", ")}`;
        setCell(rank, undefined, element("span", { className: "none", role: "img", ariaLabel: "not ranked" }, "–"));
        setCell(overall, undefined, element("span", { className: "reason" }, reason));
      }
    }
    for (const row of division.table.querySelectorAll("[data-baseline]")) {
      const value = baseline(row.dataset.baseline);
      row.querySelector(".overall").textContent = Number.isNaN(value) ? "" : knowprobe.number(value, true, 1);
    }
  }

  function choose(division, data) {
    const chosen = division.boxes.filter((box) => box.checked).map((box) => box.value);
    const choice = chosen.length < division.boxes.length ? chosen.join() : "";
    if (choice === division.choice) return;
    division.choice = choice;
    if (choice) recount(division, data, chosen);
    else restore(division);
    division.section.querySelector(".own-choice").hidden = !choice;
    division.headers.forEach((header, column) => {
      const off = division.boxes.some((box) => box.value === keyOf(header) && !box.checked);
      for (const cell of [header, ...division.rows.map((row) => row.cells[column])]) cell.classList.toggle("off", off);
    });
  }

  // `sort` names a column, best first; with a minus before it, worst first. Cells without a rank go last.
  function order({ table, headers, rows }) {
    const asked = headers.findIndex((header) => keyOf(header) === sort.replace(/^-/, ""));
    const column = asked < 0 ? headers.findIndex((header) => keyOf(header) === "rank") : asked;
    const descending = column >= 0 && ("descending" in headers[column].dataset) !== (asked >= 0 && sort[0] === "-");
    headers.forEach((header, place) => {
      header.ariaSort = place !== column ? null : descending ? "descending" : "ascending";
    });
    const by = (cellOf, sign) => (a, b) => {
      const [x, y] = [valueOf(cellOf(a)), valueOf(cellOf(b))];
      return x === null || y === null ? (x === null) - (y === null) : sign * (x - y);
    };
    const sign = descending ? -1 : 1;
    const byName = (a, b) => sign * a.dataset.name.localeCompare(b.dataset.name, "en", { numeric: true });
    const sorted = [...rows].sort(by((row) => row.querySelector(".overall"), -1));
    sorted.sort(column >= 0 && keyOf(headers[column]) === "model" ? byName : by((row) => row.cells[column], sign));
    if (sorted.some((row, place) => row !== table.tBodies[0].rows[place])) table.tBodies[0].append(...sorted);
  }

  function filter({ section, rows }, { q, family, size, show }) {
    const words = q.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const { name, size: parameters } = row.dataset;
      row.hidden = !(
        words.every((word) => name.toLowerCase().includes(word)) &&
        (!family || row.dataset.family === family) &&
        (!size || (Number(parameters) > 0 && Number(parameters) <= Number(size))) &&
        (!show || show in row.dataset)
      );
    }
    const shown = new Set(rows.filter((row) => !row.hidden).map((row) => row.dataset.model));
    for (const mark of section.querySelectorAll("svg [data-model]")) {
      mark.classList.toggle("faded", !shown.has(mark.dataset.model));
    }
    const all = `${rows.length} model${rows.length === 1 ? "" : "s"}`;
    section.querySelector(".count").textContent = shown.size === rows.length ? all : `${shown.size} of ${all} match`;
  }

  async function update() {
    const ownChoice = boxes.some((box) => !box.checked);
    const data = ownChoice ? await knowprobe.load("data/overall.js") : null;
    const state = Object.fromEntries(filters.map((name) => [name, form.elements[name].value]));
    for (const division of divisions) {
      choose(division, data);
      order(division);
      filter(division, state);
    }
    const tasks = new Set(boxes.filter((box) => box.checked).map((box) => box.value));
    knowprobe.remember({ ...state, sort, tasks: boxes.some((box) => !box.checked) ? [...tasks].join() : "" });
  }

  for (const { headers } of divisions) {
    for (const header of headers) {
      const label = header.querySelector("span");
      const button = element("button", { type: "button" }, label.textContent);
      if ("task" in header.dataset) button.ariaLabel = `Sort by ${keyOf(header)}`;
      button.onclick = () => {
        const bestFirst = header.ariaSort === ("descending" in header.dataset ? "descending" : "ascending");
        sort = (bestFirst ? "-" : "") + keyOf(header);
        update();
      };
      label.replaceWith(button);
    }
  }
  for (const box of boxes) {
    box.onchange = () => {
      // A task is in or out in every table that has it, and every table keeps one task at least.
      const twins = boxes.filter((other) => other.value === box.value);
      for (const twin of twins) twin.checked = box.checked;
      if (divisions.some((each) => each.boxes.length && !each.boxes.some((other) => other.checked))) {
        for (const twin of twins) twin.checked = true;
      }
      update();
    };
  }
  form.oninput = update;
  form.onsubmit = (event) => event.preventDefault();
  form.onreset = () => {
    sort = "";
    for (const box of boxes) box.checked = true;
    setTimeout(update); // The fields are cleared after this event.
  };

  const query = new URLSearchParams(location.search);
  for (const name of filters) {
    const field = form.elements[name];
    field.value = query.get(name) ?? "";
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
  sort = query.get("sort") ?? "";
  const named = (query.get("tasks") ?? "").split(",");
  for (const division of divisions) {
    const any = division.boxes.some((box) => named.includes(box.value));
    for (const box of division.boxes) box.checked = !any || named.includes(box.value);
  }
  update();
}
