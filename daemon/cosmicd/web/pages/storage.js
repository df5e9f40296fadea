// What a user keeps between jobs: volumes, templates, and secrets by name.
import { call, path } from "../core/api.js";
import { confirmed } from "../parts/controls.js";
import { action, askFor, card, code, field, fill, h, heading, table } from "../core/dom.js";
import { live } from "../core/live.js";
import { ago, size } from "../core/words.js";

function section(signal, { title, route, seconds, headings, row, hint, button }) {
  const list = h("div");
  const deleteButton = (name, target, warning) => {
    const work = async () => {
      if (await confirmed(`Delete ${name}?`, warning, "Delete")) await call("DELETE", target);
      view.refresh();
    };
    const attributes = { "aria-label": `Delete ${name}`, "data-key": target };
    return h(".buttons", {}, action("Delete", work, attributes));
  };
  function draw(items) {
    const rows = items.map((item) => row(item, deleteButton)).filter(Boolean);
    fill(list, rows.length > 0 && table([...headings, ""], rows), h("p.muted", {}, hint));
  }
  const view = live(list, signal, { seconds, load: ({ get }) => get(route), draw });
  const add = button && action(button[0], () => button[1]().then(view.refresh));
  return card("", h(".heading", {}, h("h2", {}, title), add), view.element);
}

const VOLUME_LOSS = "All its files go with it, for good.";
const volumes = (me) => ({
  title: "Volumes",
  route: "volumes",
  // Polled rarely, since the daemon measures each volume's size for the reply.
  seconds: 120,
  headings: ["Name", "Size", "Access", "Shared with"],
  row: ({ name, owner, bytes, writable, shared_with }, deleteButton) => [
    [h("strong", {}, name), owner === null && h("small", {}, "the admin's")],
    bytes == null ? "–" : size(bytes),
    writable ? "Read and write" : "Read",
    shared_with.join(", "),
    owner === me.name && deleteButton(name, path`volumes/${name}`, VOLUME_LOSS),
  ],
  hint: ["Make one with ", code("cosmicac volumes create NAME"), "."],
});

const TEMPLATE_LOSS = "No new job can start from it.";
const TEMPLATES = {
  title: "Templates",
  route: "images",
  seconds: 30,
  headings: ["Name", "What it is"],
  row: ({ name, kind, description }, deleteButton) =>
    ["saved", "template"].includes(kind) && [
      h("strong", {}, name),
      description,
      kind === "saved" && deleteButton(name, path`templates/${name}`, TEMPLATE_LOSS),
    ],
  hint: ["Keep what a job has installed with ", code("cosmicac jobs save JOB NAME"), "."],
};

function setSecret() {
  const name = h("input", { required: true, autocomplete: "off", placeholder: "HF_TOKEN" });
  const value = h("input", { required: true, type: "password", autocomplete: "new-password" });
  const fields = [field("Name", name, "It replaces any of that name."), field("Value", value)];
  return askFor("Set a secret", fields, "Save", () =>
    call("PUT", path`secrets/${name.value.trim()}`, { text: value.value }),
  );
}

const SECRETS = {
  title: "Secrets",
  route: "secrets",
  seconds: 10,
  headings: ["Name", "Changed"],
  row: ({ name, username, updated_at }, deleteButton) => [
    [h("strong", {}, name), username && h("small", {}, `registry login of ${username}`)],
    ago(updated_at),
    deleteButton(name, path`secrets/${name}`, "A job that asks for it can no longer start."),
  ],
  hint: ["A value is never shown. A job gets one with ", code("--secret NAME"), "."],
  button: ["Set a secret", setSecret],
};

export function render(main, { me, signal }) {
  const sections = [volumes(me), TEMPLATES, SECRETS].map((config) => section(signal, config));
  main.append(heading("Storage"), ...sections);
}
