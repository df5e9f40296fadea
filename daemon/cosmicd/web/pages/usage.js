// GPU hours by user, day by day.
import { bound } from "../core/address.js";
import { chart } from "../parts/charts.js";
import { card, code, empty, fill, h, heading, options, table } from "../core/dom.js";
import { live } from "../core/live.js";
import { clock, duration } from "../core/words.js";

const PERIODS = [30, 7, 90, 365].map((days) => [days, `Last ${days} days`]);
const zone = () => new Intl.DateTimeFormat().resolvedOptions().timeZone;
const dayLabel = (day) =>
  new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

const row = (total) => [
  total.user,
  total.jobs,
  total.gpu_hours.toFixed(2),
  duration(Math.round(total.elapsed_seconds)),
  total.cost?.toFixed(2) ?? "–",
];

export function render(main, { signal }) {
  const picker = h("select", { "aria-label": "Period" }, options(PERIODS));
  const period = bound("days", picker, () => view.choose());
  const canvas = h(".chart", { role: "img", "aria-label": "GPU hours each day, by user" });
  const [dates, daily, summary] = [h("div.muted"), card("GPU hours each day", canvas), h("div")];
  const drawChart = chart(canvas, signal);

  function draw({ since, until, days, gpu_hours, totals }) {
    const command = code(`cosmicac usage --since ${period.value}d`);
    fill(dates, `${clock(since)} to ${clock(until)}, ${zone()}. The same as `, command);
    daily.hidden = !totals.length;
    const bars = { type: "bar", stack: "all", barMaxWidth: 40 };
    drawChart({
      xAxis: { type: "category", data: days.map(dayLabel) },
      yAxis: {},
      series: Object.entries(gpu_hours).map(([name, data]) => ({ ...bars, name, data })),
    });
    fill(
      summary,
      totals.length
        ? table(["User", "Jobs", "GPU hours", "Time running", "Cost"], totals.map(row))
        : empty("Nothing ran in this period", "Time counts while a job is running."),
    );
  }

  const load = ({ get }) => get("usage/period", { days: period.value, zone: zone() });
  const content = h(".stack", {}, dates, daily, card("", summary));
  const view = live(content, signal, { seconds: 30, load, draw });
  main.append(heading("Usage", period), view.element);
}
