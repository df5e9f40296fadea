// For admins: users, their quotas and their keys.
import { call, every, get } from "./api.js";
import { action, ask, card, empty, field, fill, h, heading, table } from "./dom.js";
import { ago, duration, sentence } from "./words.js";

function showInvitation({ name, url, key, fingerprint }) {
  const pin = fingerprint ? ` --fingerprint ${fingerprint}` : "";
  const line = `cosmicac login ${url} --key ${key}${pin}`;
  const copy = action("Copy", () => navigator.clipboard.writeText(line));
  const note = h("p", {}, "Send it as you would a password. It is shown only this once.");
  return ask(`The login line for ${name}`, [note, h("pre.wrapped", {}, line), copy]);
}

function limits({ gpus, reserved_gpus, priority, time_s }) {
  const set = [
    gpus != null && `${gpus} GPUs`,
    reserved_gpus != null && `${reserved_gpus} reserved`,
    priority != null && `priority ${priority}`,
    time_s != null && `${duration(time_s)} a job`,
  ];
  return set.filter(Boolean).join(", ") || "None";
}

export function render(main, { me, signal }) {
  if (!me.admin)
    return fill(main, card("", empty("For admins", "Ask one to change users or keys.")));
  const path = (user) => `users/${encodeURIComponent(user)}`;
  const button = (label, of, work) =>
    action(label, () => work().then(again), {
      "aria-label": `${label} ${of}`,
      "data-key": `${label} ${of}`,
    });
  const ifSure = async (title, text, verb, ...request) =>
    (await ask(title, h("p", {}, text), verb)) && call("DELETE", ...request);
  const key = (user, { id, created_at }) =>
    h(
      ".key",
      {},
      h("span", {}, h("code", {}, id), h("small", {}, ago(created_at))),
      button("Revoke", `key ${id}`, () =>
        ifSure(
          `Revoke this key of ${user}?`,
          "What it has open ends. Their jobs go on.",
          "Revoke",
          `${path(user)}/keys`,
          { query: { key_id: id } },
        ),
      ),
    );
  const row = ({ name, admin, quota, keys }) => [
    [h("strong", {}, name), admin && h("small", {}, "admin")],
    limits(quota),
    keys.length ? keys.map((each) => key(name, each)) : "None",
    h(
      ".buttons",
      {},
      button("New key", `for ${name}`, () =>
        call("POST", `${path(name)}/keys`).then(showInvitation),
      ),
      button("Remove", name, () =>
        ifSure(`Remove ${name}?`, "Their keys and secrets go too.", "Remove", path(name)),
      ),
    ),
  ];

  const name = h("input", { required: true, autocomplete: "off", autocapitalize: "none" });
  const gpus = h("input", { type: "number", min: 0, placeholder: "the default" });
  const admin = h("input", { type: "checkbox" });
  const [list, said] = [h("div"), h("p.problem", { role: "alert" })];
  async function add(event) {
    event.preventDefault();
    fill(said);
    const body = { admin: admin.checked, quota: gpus.value ? { gpus: Number(gpus.value) } : {} };
    try {
      showInvitation(await call("POST", path(name.value.trim()), { body }));
      form.reset();
      again();
    } catch (error) {
      fill(said, sentence(error.message));
    }
  }
  const fields = [field("Name", name), field("GPUs at once", gpus), h("label", {}, admin, "Admin")];
  const form = h("form.filters", { onsubmit: add }, fields, h("button.main", {}, "Add user"));
  main.append(heading("Users"), card("", list), card("Add a user", form, said));

  async function look() {
    const users = await get("users");
    fill(
      list,
      users.length
        ? table(["User", "Limits", "Keys", ""], users.map(row))
        : empty("Only you so far", "Add a colleague below, and send them their login line."),
    );
  }
  const again = every(5, signal, look, (error) =>
    fill(list, empty("Users cannot be shown", sentence(error.message))),
  );
}
