// A sweep: its runs side by side, the best of them, and the curves of those that are ticked.
import { bound, choose, chosen, offset } from "../core/address.js";
import { path, signed } from "../core/api.js";
import { jobLink, sweepControls } from "../parts/controls.js";
import { curves, MOST_OVERLAID } from "../parts/curves.js";
import { card, empty, facts, fill, h, options, table, toast } from "../core/dom.js";
import { live } from "../core/live.js";
import { PAGE_SIZE, pager } from "../parts/pager.js";
import { badge, badges, count, counted, divergence, duration, figure, sentence } from "../core/words.js";

const TICKED_AT_FIRST = 5;
const MOST_METRICS = 30;
const VALUES = [
  ["", "Last values"],
  ["best", "Best values"],
];

function winner({ best, best_by, metrics }) {
  const noGoal = "No metric says which run is best. Submit a sweep with --goal METRIC=min or max.";
  if (!best) return !best_by && Object.keys(metrics).length > 0 && h("p.muted", {}, noGoal);
  const href = signed(path`jobs/${best.id}/results`);
  const results = { href, download: `${best.name}-results.tar`, "data-key": "results" };
  const direction = metrics[best_by] === "max" ? "Highest" : "Lowest";
  const details = facts([
    ["Best run", [jobLink(best), " ", badge(best)]],
    [`${direction} ${best_by}`, figure(best.metrics[best_by].best)],
    ...Object.entries(best.parameters),
  ]);
  return card("", h(".heading", {}, details, h("a.button.main", results, "Download its results")));
}

function marks({ resumed, differs }) {
  const notes = [...(resumed ? ["resumed"] : []), ...differs.map((kind) => `${kind} differs`)];
  return notes.length > 0 && h("span.muted", {}, ` ${notes.join(", ")}`);
}

export function render(main, { me, signal, rest: [name = ""] }) {
  const [top, best, list] = [h(".heading"), h("div"), h("div")];
  const picker = h("select", { "aria-label": "Values" }, options(VALUES));
  const values = bound("values", picker, () => view.choose());
  let page = null;
  // The table's first runs are plotted until the user ticks some. An empty `run` in the URL means
  // that none is ticked.
  const ticked = () =>
    chosen("run").length
      ? chosen("run").filter(Boolean)
      : (page?.items ?? []).slice(0, TICKED_AT_FIRST).map((run) => run.name);
  const plots = curves(signal, ticked);
  const [sort, isDescending] = [() => chosen("sort")[0], () => chosen("descending").length > 0];

  function tick(run, checkbox) {
    const runs = new Set(ticked());
    runs.delete(run) || runs.add(run);
    if (runs.size > MOST_OVERLAID) {
      checkbox.checked = false;
      return toast(`Up to ${MOST_OVERLAID} fit at once.`, "bad");
    }
    choose({ run: runs.size ? [...runs] : "" });
    draw(page);
    plots.choose();
  }

  // The first click on a metric sorts the best run to the top. With "Best values", that order is
  // fixed.
  function sorter(label, key) {
    const isCurrent = sort() === key;
    const isHighestBest = page.metrics[key] === "max";
    const isFixed = values.value === "best" && ["min", "max"].includes(page.metrics[key]);
    const onclick = () => {
      const descending = isCurrent && !isFixed ? !isDescending() : isHighestBest;
      choose({ sort: key, descending, offset: null });
      view.choose();
    };
    const arrow = isCurrent && ((isFixed ? isHighestBest : isDescending()) ? " ↓" : " ↑");
    const attributes = { "aria-label": `Sort by ${label}`, "data-key": `sort ${key}` };
    return h("button.text", { onclick, ...attributes }, label, arrow);
  }

  function row(run, metrics, shown) {
    const checkbox = h("input", {
      type: "checkbox",
      checked: shown.includes(run.name),
      "aria-label": `Plot ${run.name}`,
      "data-key": `plot ${run.id}`,
      onchange: () => tick(run.name, checkbox),
    });
    const cell = (metric) => {
      const known = Object.hasOwn(run.metrics, metric) ? run.metrics[metric] : {};
      return figure(known[values.value || "last"]);
    };
    return [
      h("span.ticked", {}, checkbox, jobLink(run)),
      [badge(run), " ", divergence(Object.values(run.metrics)), marks(run)],
      ...page.parameters.map((parameter) => run.parameters[parameter] ?? "–"),
      ...metrics.map(cell),
      duration(Math.round(run.seconds)),
    ];
  }

  function draw(latest) {
    const before = `${ticked()}`;
    page = latest;
    const all = Object.keys(page.metrics);
    const [metrics, shown] = [all.slice(0, MOST_METRICS), ticked()];
    const columns = [...page.parameters, ...metrics].map((column) => sorter(column, column));
    const headings = [sorter("Run"), "Status", ...columns, sorter("Time", "time")];
    const rows = page.items.map((run) => row(run, metrics, shown));
    const unread = `The metrics of ${counted(page.unread, "run")} are not read yet, so the order may change. `;
    const truncated = `The first ${metrics.length} of ${count(all.length)} metrics.`;
    const buttons = sweepControls({ name, owner: me.name, counts: page.counts }, me, view.refresh);
    fill(top, h("h1", {}, name, badges(page.counts)), buttons);
    fill(best, winner(page));
    // Only the table is replaced, so that the scroller keeps its position.
    fill(scroller, table(headings, rows));
    fill(
      list,
      pager(page, view.choose),
      page.unread > 0 && h("p.notice", {}, unread, sentence(page.problem)),
      all.length > metrics.length && h("p.muted", {}, truncated),
    );
    if (`${shown}` !== before) plots.choose();
  }

  const load = ({ get }) =>
    get(path`sweeps/${name}/comparison`, {
      sort: sort(),
      descending: isDescending(),
      best: values.value === "best",
      offset: offset(),
      limit: PAGE_SIZE,
    });
  const back = () => h("a.button", { href: "#/jobs" }, "All jobs");
  const failed = (error) =>
    card("", empty("This sweep cannot be shown", sentence(error.message), back()));
  const scroller = h(".scroller", { tabindex: 0, role: "region", "aria-label": "Runs" });
  const runs = card("", h(".heading", {}, h("h2", {}, "Runs"), values), scroller, list);
  const content = h(".stack", {}, top, best, runs, card("Curves", plots.element));
  const view = live(content, signal, { seconds: 4, load, draw, failed });
  document.title = `${name} · cosmicac`;
  main.append(view.element);
}
