// A job's lasting files, a folder at a time.
import { choose, chosen, offset } from "../core/address.js";
import { path, signed } from "../core/api.js";
import { action, empty, fill, h, table } from "../core/dom.js";
import { live } from "../core/live.js";
import { PAGE_SIZE, pager } from "./pager.js";
import { clock, size } from "../core/words.js";

const ROOTS = {
  "/workspace": "Workspace",
  "/cosmic/output": "Outputs",
  "/cosmic/checkpoints": "Checkpoints",
};

export function show(place, job, signal) {
  const [bar, list] = [h(".filters"), h("div")];
  const folder = () => chosen("path")[0] ?? "/workspace";

  function go(to) {
    choose({ path: to, offset: null }, true);
    drawBar();
    view.choose();
  }
  const opener = (label, to, attributes) =>
    action(label, async () => go(to), { class: "text", "data-key": to, ...attributes });

  function drawBar() {
    const root = Object.keys(ROOTS).find((each) => `${folder()}/`.startsWith(`${each}/`));
    const below = root ? folder().slice(root.length).split("/").filter(Boolean) : [];
    const step = (name, n) => ["/", opener(name, [root, ...below.slice(0, n + 1)].join("/"))];
    fill(
      bar,
      Object.entries(ROOTS).map(([each, label]) =>
        opener(label, each, { class: "chip", "aria-pressed": `${each === root}` }),
      ),
      below.map(step),
    );
  }

  function row({ name, kind, size: bytes, modified }) {
    const whole = `${folder()}/${name}`;
    const href = signed(path`jobs/${job.id}/file`, { path: whole });
    const download = (text) => h("a.name", { href, download: name, "data-key": whole }, text);
    const shown = {
      folder: opener(`${name}/`, whole),
      file: download(name),
      link: [
        name,
        h("small", {}, "link"),
        " ",
        download("Download"),
        " or ",
        opener("open as a folder", whole),
      ],
    };
    return [shown[kind] ?? name, kind === "file" ? size(bytes) : "", clock(modified * 1000)];
  }

  const draw = (page) =>
    fill(
      list,
      page.total ? table(["Name", "Size", "Changed"], page.items.map(row)) : empty("Nothing here"),
      pager(page, view.choose),
    );
  const query = () => ({ path: folder(), offset: offset(), limit: PAGE_SIZE });
  const load = ({ get }) => get(path`jobs/${job.id}/folder`, query());
  // It is not asked for again and again, since on a cluster each look can take a pod.
  const view = live(list, signal, { load, draw });
  drawBar();
  place.append(
    h(".heading", {}, bar, h("button", { onclick: view.choose }, "Refresh")),
    view.element,
  );
  return (now) => {
    if (now.status !== job.status) view.refresh();
    job = now;
  };
}
