// GPU hours by user, day by day.
import { every, get } from "./api.js";
import { chart } from "./charts.js";
import { card, empty, fill, h, heading, options, table } from "./dom.js";
import { duration, sentence } from "./words.js";

export function render(main, { signal }) {
  const periods = [30, 7, 90, 365].map((days) => [days, `Last ${days} days`]);
  const period = h("select", { "aria-label": "Period", onchange: () => again() }, options(periods));
  const place = h(".chart", { role: "img", "aria-label": "GPU hours each day, by user" });
  const [daily, totals] = [card("GPU hours each day", place), h("div")];
  main.append(heading("Usage", period), daily, card("", totals));
  const draw = chart(place, signal);

  async function look() {
    const utc_offset = -new Date().getTimezoneOffset();
    const { days, gpu_hours } = await get("usage/days", { days: period.value, utc_offset });
    const midnight = (day) => new Date(`${day}T00:00`);
    const rows = await get("usage", { since: midnight(days[0]).toISOString(), by: "user" });
    const label = (day) => midnight(day).toLocaleDateString([], { month: "short", day: "numeric" });
    daily.hidden = !rows.length;
    draw({
      xAxis: { type: "category", data: days.map(label) },
      yAxis: {},
      series: Object.entries(gpu_hours).map(([name, data]) => ({
        type: "bar",
        stack: "all",
        barMaxWidth: 40,
        name,
        data,
      })),
    });
    const row = (each) => [
      each.user,
      each.jobs,
      each.gpu_hours.toFixed(2),
      duration(each.elapsed_seconds),
      each.cost?.toFixed(2) ?? "–",
    ];
    fill(
      totals,
      rows.length
        ? table(["User", "Jobs", "GPU hours", "Time running", "Cost"], rows.map(row))
        : empty("Nothing ran in this period", "Time counts while a job is running."),
    );
  }
  const again = every(30, signal, look, (error) =>
    fill(totals, h("p.notice", {}, sentence(error.message))),
  );
}
