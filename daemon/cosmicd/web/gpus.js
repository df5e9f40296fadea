// Each card and slice, and the queue.
import { every, get } from "./api.js";
import { chart, line } from "./charts.js";
import { jobLink } from "./controls.js";
import { card, code, empty, fill, h, heading, table } from "./dom.js";
import { gpus as asked, sentence, size } from "./words.js";

// The daemon takes no samples while nothing runs and nobody looks.
const GAP_S = 35;

function facts(gpu) {
  const holder = gpu.job_id ? jobLink({ id: gpu.job_id, name: gpu.held_by }) : gpu.held_by;
  const [meaning, state] = gpu.held_by
    ? ["done", "In use"]
    : gpu.free
      ? ["good", "Free"]
      : ["quiet", "Drained"];
  const memory = [gpu.memory_used, gpu.memory].filter((each) => each != null).map(size);
  const place = `${gpu.host ?? (gpu.slice ? `slice ${gpu.uuid.slice(4, 12)} of card` : "card")} ${gpu.host ? `#${gpu.index}` : gpu.index}`;
  return [
    h(
      ".heading",
      {},
      h("h2", {}, gpu.type, h("small", {}, place)),
      h(`span.badge.${meaning}`, {}, state),
    ),
    h(
      "dl.facts",
      {},
      [
        ["Held by", [holder ?? "nobody", gpu.held_by && gpu.drained && " (drained)"]],
        ["Memory", memory.join(" of ")],
        ["Load", gpu.load_percent != null && `${gpu.load_percent}%`],
      ].map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
  ];
}

function overTime(gpu, samples) {
  const points = (value) =>
    samples.flatMap((sample, n) => [
      ...(n && sample[0] - samples[n - 1][0] > GAP_S ? [[sample[0] * 1000 - 1, null]] : []),
      [sample[0] * 1000, value(sample)],
    ]);
  const area = { areaStyle: { opacity: 0.08 } };
  const now = samples.at(-1)[0] * 1000;
  return {
    xAxis: {
      type: "time",
      min: Math.min(samples[0][0] * 1000, now - 300000),
      max: now,
      splitNumber: 3,
    },
    yAxis: { min: 0, max: 100, interval: 50, axisLabel: { formatter: "{value}%" } },
    series: [
      gpu.memory &&
        line(
          "Memory",
          points(([, , used]) => (100 * used) / gpu.memory),
          area,
        ),
      gpu.load_percent != null &&
        line(
          "Load",
          points(([, load]) => load),
          area,
        ),
    ].filter(Boolean),
  };
}

export function render(main, { me, signal }) {
  const [problem, grid, queue, cards] = [h("div"), h(".grid"), h("div"), new Map()];
  main.append(heading("GPUs"), problem, grid, card(me.admin ? "Queue" : "Your queue", queue));

  function draw(gpu, samples) {
    if (!cards.has(gpu.uuid)) {
      cards.set(gpu.uuid, { top: h("div") });
      grid.append(card("", cards.get(gpu.uuid).top));
    }
    const shown = cards.get(gpu.uuid);
    fill(shown.top, facts(gpu));
    if (!samples?.length) return;
    if (!shown.draw) {
      const place = h(".chart.low", { role: "img", "aria-label": "Memory and load over time" });
      shown.top.after(place);
      shown.draw = chart(place, signal);
    }
    shown.draw(overTime(gpu, samples));
  }

  async function look() {
    const asks = [get("gpus"), get("gpus/history"), get("jobs", { everyone: me.admin })];
    const [gpus, history, jobs] = await Promise.all(asks);
    if (signal.aborted) return;
    const none = empty(
      "No GPUs here",
      "Jobs run on the CPU. ",
      code("cosmicac doctor"),
      " says why.",
    );
    fill(problem, !gpus.length && card("", none));
    for (const gpu of gpus) draw(gpu, history[gpu.uuid]);
    const waiting = jobs.filter((job) => job.status === "QUEUED");
    waiting.sort((a, b) => (a.position ?? 0) - (b.position ?? 0));
    const row = (job) => [
      job.position ?? "–",
      [jobLink(job), job.owner !== me.name && h("small", {}, job.owner)],
      asked(job),
      job.priority,
      sentence(job.message),
    ];
    fill(
      queue,
      waiting.length
        ? table(
            ["Place", "Job", "Asks for", "Priority", "Why it waits"],
            waiting.slice(0, 100).map(row),
          )
        : h("p.muted", {}, "Nothing is waiting."),
    );
  }
  every(3, signal, look, (error) => fill(problem, h("p.notice", {}, sentence(error.message))));
}
