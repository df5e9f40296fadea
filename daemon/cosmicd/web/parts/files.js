// A browser for a job's workspace, outputs and checkpoints.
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

export function show(container, job, signal) {
  const [bar, list] = [h(".filters"), h("div")];
  const folder = () => chosen("path")[0] ?? "/workspace";

  function openFolder(target) {
    choose({ path: target, offset: null }, true);
    drawBar();
    view.choose();
  }
  const folderLink = (label, target, attrs) =>
    action(label, async () => openFolder(target), { class: "text", "data-key": target, ...attrs });

  function drawBar() {
    const root = Object.keys(ROOTS).find((rootPath) => `${folder()}/`.startsWith(`${rootPath}/`));
    const below = root ? folder().slice(root.length).split("/").filter(Boolean) : [];
    const breadcrumb = (name, n) => [
      "/",
      folderLink(name, [root, ...below.slice(0, n + 1)].join("/")),
    ];
    fill(
      bar,
      Object.entries(ROOTS).map(([rootPath, label]) =>
        folderLink(label, rootPath, { class: "chip", "aria-pressed": `${rootPath === root}` }),
      ),
      below.map(breadcrumb),
    );
  }

  function row({ name, kind, size: bytes, modified }) {
    const fullPath = `${folder()}/${name}`;
    const href = signed(path`jobs/${job.id}/file`, { path: fullPath });
    const download = (text) => h("a.name", { href, download: name, "data-key": fullPath }, text);
    const shown = {
      folder: folderLink(`${name}/`, fullPath),
      file: download(name),
      link: [
        name,
        h("small", {}, "link"),
        " ",
        download("Download"),
        " or ",
        folderLink("open as a folder", fullPath),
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
  // The folder is not polled, since on a cluster each listing may start a pod.
  const view = live(list, signal, { load, draw });
  drawBar();
  container.append(
    h(".heading", {}, bar, h("button", { onclick: view.choose }, "Refresh")),
    view.element,
  );
  return (latest) => {
    if (latest.status !== job.status) view.refresh();
    job = latest;
  };
}
