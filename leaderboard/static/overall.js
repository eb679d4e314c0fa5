// The overall score of a reader's own choice of tasks, by the rules of report/board/standings.py.
"use strict";

knowprobe.overall = (division, chosen) => {
  const Z = 1.959963984540054;
  const tasks = chosen.map((name) => division.tasks[name]);
  const families = tasks.map((task) => task.family);
  const parts = new Map(
    tasks.map((task, place) => {
      const weight = 1 / (new Set(families).size * families.filter((family) => family === task.family).length);
      return [chosen[place], { ...task, weight, scores: new Map(task.scores) }];
    }),
  );
  const sum = (items, term) => [...items].reduce((total, item) => total + term(item), 0);
  const overlaps = division.overlaps
    .filter((overlap) => overlap.tasks.every((name) => parts.has(name)))
    .map((overlap) => {
      const [one, other] = overlap.tasks.map((name) => parts.get(name));
      const places = new Map(overlap.models.map((model, place) => [model, place]));
      return { ...overlap, one, other, places, weight: (one === other ? 1 : 2) * one.weight * other.weight };
    });

  const first = parts.get(chosen[0]);
  const scores = new Map();
  for (const model of first.scores.keys()) {
    if (![...parts.values()].every((part) => part.scores.has(model))) continue;
    const value = sum(parts.values(), (part) => part.weight * part.scores.get(model).value);
    const reach = (end) => {
      const side = (part) => part.scores.get(model)[end] - part.scores.get(model).value;
      const square = (o) => o.weight * o.correlations[o.places.get(model)] * side(o.one) * side(o.other);
      return Math.sqrt(Math.max(0, sum(overlaps, square)));
    };
    scores.set(model, { value, low: value - reach("low"), high: value + reach("high") });
  }

  const beats = (a, b) => {
    const lead = scores.get(a).value - scores.get(b).value;
    if (lead <= 1e-12) return false;
    const square = (o) => {
      const [i, j] = [o.places.get(a), o.places.get(b)];
      return o.weight * o.products[Math.max(i, j)][Math.min(i, j)];
    };
    // A continuity correction of one typical item keeps a few changed items from passing for evidence.
    const own = overlaps.filter((o) => o.one === o.other);
    const step = sum(own, (o) => square(o) * o.one.weight * o.one.step) / sum(own, square);
    return lead - step > Z * Math.sqrt(sum(overlaps, square));
  };
  for (const [model, score] of scores) {
    score.rank = parts.size === 1 ? first.scores.get(model).rank : 1 + sum(scores.keys(), (a) => beats(a, model));
  }

  const baseline = (name) => sum(parts.values(), (part) => part.weight * part.baselines[name]);
  const lacking = (model) => chosen.filter((name) => !parts.get(name).scores.has(model));
  return { scores, baseline, lacking };
};
