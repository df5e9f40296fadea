// What a job has used, over all its attempts.
import { path } from "../core/api.js";
import { chart, line, round } from "./charts.js";
import { empty, fill, h } from "../core/dom.js";
import { live } from "../core/live.js";
import { size } from "../core/words.js";

const perSecond = (bytes) => `${size(bytes)}/s`;
const MEASURES = {
  cpu: ["CPU", (cores) => `${round(cores)} cores`],
  memory: ["Memory", size],
  gpu_load: ["GPU load", (percent) => `${round(percent)}%`],
  gpu_memory: ["GPU memory", size],
  read: ["Read from disk", perSecond],
  written: ["Written to disk", perSecond],
};

// The line breaks between attempts, when the job did not run.
const pointsOf = ({ times, attempts }, values) =>
  times.flatMap((time, n) => [
    ...(n && attempts[n] !== attempts[n - 1] ? [[Date.parse(time) - 1, null]] : []),
    [Date.parse(time), values[n]],
  ]);

export function show(place, job, signal) {
  const [note, grid, plots] = [h("div"), h(".grid.wide"), new Map()];

  function plot(name, stats) {
    const [label, words] = MEASURES[name];
    if (!plots.has(name)) {
      const [title, canvas] = [h("h3"), h(".chart.low", { role: "img" })];
      canvas.ariaLabel = `${label} over time`;
      grid.append(h("figure", {}, title, canvas));
      plots.set(name, { title, draw: chart(canvas, signal) });
    }
    const { title, draw } = plots.get(name);
    fill(title, label, name in stats.peaks && h("small", {}, ` peak ${words(stats.peaks[name])}`));
    draw({
      legend: { show: false },
      grid: { top: 12 },
      tooltip: { valueFormatter: (value) => (value == null ? "–" : words(value)) },
      xAxis: { type: "time", splitNumber: 3 },
      yAxis: { min: 0, splitNumber: 2, axisLabel: { formatter: words } },
      series: [line(label, pointsOf(stats, stats.series[name]), { areaStyle: { opacity: 0.08 } })],
    });
  }

  function draw(stats) {
    const isSeen = (name) => stats.series[name]?.some((each) => each != null);
    const seen = Object.keys(MEASURES).filter(isSeen);
    fill(note, !seen.length && empty("No samples", "They are taken while a job runs."));
    for (const name of seen) plot(name, stats);
  }

  const load = ({ get }) => get(path`jobs/${job.id}/stats`);
  place.append(live(h("div", {}, note, grid), signal, { seconds: 5, load, draw }).element);
}
