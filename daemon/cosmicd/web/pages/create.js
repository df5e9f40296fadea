// The form for a new job. The daemon checks it, as it does a file.
import { link } from "../core/address.js";
import { call } from "../core/api.js";
import { action, card, field, fill, h, heading, options, toast } from "../core/dom.js";
import { live } from "../core/live.js";
import { sentence, size } from "../core/words.js";

function gpuChoices(gpus) {
  // Where two models share a short name, the full one is used.
  const isClear = (gpu) => gpus.every((each) => each.type !== gpu.type || each.name === gpu.name);
  const kinds = Map.groupBy(gpus, (gpu) => (isClear(gpu) ? gpu.type : gpu.name));
  const title = (kind, [first, ...rest]) => {
    const free = [first, ...rest].filter((gpu) => gpu.free).length;
    const memory = first.memory ? `${size(first.memory)}, ` : "";
    return `${kind}${first.slice ? " MIG slice" : ""} (${memory}${free} of ${rest.length + 1} free)`;
  };
  const ordered = [...kinds].sort(([, a], [, b]) => a[0].slice - b[0].slice);
  return [...ordered.map(([kind, alike]) => [kind, title(kind, alike)]), ["", "No GPU"]];
}

export function render(main, { signal }) {
  const sides = h(".sides");
  const load = ({ get }) => Promise.all([get("gpus"), get("images"), get("pools")]);
  const draw = (offered) => sides.append(...formAndPreview(offered, signal));
  main.append(heading("New job"), live(sides, signal, { load, draw }).element);
}

function formAndPreview([gpus, images, pools], signal) {
  const input = (name, more) =>
    h("input", { name, autocomplete: "off", spellcheck: "false", ...more });
  const select = (name, pairs) => h("select", { name }, options(pairs));
  const OTHER = " ";
  const said = h("p.problem", { role: "alert" });
  const form = h(
    "form.columns",
    {
      novalidate: true,
      oninput: () => draw(),
      onsubmit: (event) => {
        event.preventDefault();
        create.click();
      },
    },
    field("Name", input("name", { placeholder: "generated" })),
    field(
      "Type",
      select("type", [
        ["GPU_CONTAINER", "GPU container: stays up until you stop it"],
        ["BATCH", "Batch: runs one command to its end"],
      ]),
    ),
    field("GPU", select("gpu", gpuChoices(gpus))),
    field("GPU count", input("count", { type: "number", min: 1, value: 1 })),
    field(
      "Image",
      select("image", [
        ...images.map((each) => [each.name, `${each.name} (${each.description})`]),
        [OTHER, "Another image…"],
      ]),
    ),
    field(
      "Image name",
      input("other", { required: true, placeholder: "nvcr.io/nvidia/pytorch:25.01-py3" }),
    ),
    field(
      "Command",
      input("command", { placeholder: "python3 train.py" }),
      "It starts in an empty /workspace.",
    ),
    h(
      "details",
      {},
      h("summary", {}, "Resources and limits"),
      h(
        ".columns",
        {},
        field(
          "Pool",
          select("pool", [["", "None"], ...pools.map(({ name }) => [name, name])]),
          "In place of the GPU above.",
        ),
        field(
          "GPU memory",
          input("gpu_memory", { placeholder: "all of it" }),
          "A share, like 10GiB.",
        ),
        field("Priority", input("priority", { type: "number", min: 1, max: 10, placeholder: 5 })),
        field("CPUs", input("cpus", { type: "number", min: 0, step: "any", placeholder: "4" })),
        field("Memory", input("memory", { placeholder: "16GiB" })),
        field("Time limit", input("time_limit", { placeholder: "1h30m" })),
        field("Idle timeout", input("idle_timeout", { placeholder: "2h" })),
      ),
    ),
  );

  function config() {
    const given = Object.fromEntries(
      [...new FormData(form)].map(([name, text]) => [name, text.trim()]),
    );
    const { gpu, count, gpu_memory, other, priority, cpus, ...texts } = given;
    const share = gpu_memory ? { memory: gpu_memory } : {};
    const all = {
      ...texts,
      image: texts.image || other,
      gpu: texts.pool ? "" : gpu ? { type: gpu, count: Number(count || 1), ...share } : null,
      priority: priority && Number(priority),
      cpus: cpus && Number(cpus),
      // Without this, `jobs create` would send a batch job whichever folder it is run in.
      upload: texts.type === "BATCH" ? false : "",
    };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== ""));
  }
  const text = () => `${JSON.stringify(config(), null, 2)}\n`;
  const preview = h("pre", { tabindex: 0, "aria-label": "job.config.json" });
  // A second click after a lost answer must not make a second job.
  let requestKey;
  function draw() {
    const { image, other, gpu, count, gpu_memory, pool } = form.elements;
    // A field that does not apply is neither shown, checked nor sent.
    const offer = (each, applies) => (each.disabled = each.parentElement.hidden = !applies);
    offer(other, image.value === OTHER);
    for (const each of [count, gpu_memory]) offer(each, gpu.value && !pool.value);
    gpu.disabled = Boolean(pool.value);
    preview.textContent = text();
    requestKey = crypto.randomUUID();
  }
  // Each line of the daemon's refusal begins with the field that it is about.
  function complain(error) {
    const nameIn = (line) => line.replace("gpu.memory", "gpu_memory").split(/[.:]/)[0];
    const fields = error.message.split("\n").map((line) => form.elements.namedItem(nameIn(line)));
    pointOut(fields.filter(Boolean), error.message);
  }
  function pointOut(wrong, message) {
    for (const each of wrong) each.ariaInvalid = "true";
    if (wrong.some((each) => each.closest("details"))) form.querySelector("details").open = true;
    wrong[0]?.focus();
    fill(said, sentence(message));
  }
  const orSay = (work) => async () => {
    fill(said);
    for (const each of form.elements) each.ariaInvalid = null;
    const wrong = [...form.querySelectorAll(":invalid")];
    const line = (each) => `${each.previousSibling.textContent}: ${each.validationMessage}`;
    if (wrong.length) pointOut(wrong, wrong.map(line).join("\n"));
    else await work().catch(complain);
  };
  const create = action(
    "Create job",
    orSay(async () => {
      const [body, headers] = [config(), { "Idempotency-Key": requestKey }];
      const job = await call("POST", "jobs", { body, headers });
      if (body.name && body.name !== job.name)
        toast(`You have a job named ${body.name}, so this one is ${job.name}.`);
      if (!signal.aborted) location.hash = link(["job", job.id]);
    }),
    { class: "main" },
  );
  const save = action(
    "Download job.config.json",
    orSay(async () => {
      await call("POST", "plans", { body: config() });
      const href = URL.createObjectURL(new Blob([text()], { type: "application/json" }));
      h("a", { href, download: "job.config.json" }).click();
    }),
  );
  form.append(said, h(".buttons", {}, create, save), h("button", { hidden: true }));
  draw();
  return [card("", form), card("job.config.json", preview)];
}
