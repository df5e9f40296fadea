// Building the page. Text only ever becomes text nodes, so nobody's name or log can be markup.

export function h(description, attributes = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => children.flat(4).filter((each) => each || each === 0);

// Replace a live part, unless it would look the same, and keep the keyboard's place in it.
export function fill(element, ...children) {
  const fresh = h("div", {}, children);
  if (fresh.innerHTML === element.innerHTML) return;
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...fresh.childNodes);
  if (key) [...element.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key)?.focus();
}

export const card = (title, ...body) => h("section.card", {}, title && h("h2", {}, title), body);
export const heading = (title, ...rest) => h(".heading", {}, h("h1", {}, title), rest);
export const empty = (title, ...help) => h(".empty", {}, h("h2", {}, title), h("p", {}, help));
export const code = (text) => h("code", {}, text);
export const field = (label, input, hint) =>
  h("label.field", {}, h("span", {}, label), input, hint && h("small", {}, hint));
export const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));

// On a phone each row becomes a card, whose cells are led by their headings.
export function table(headings, rows) {
  const cell = (content, n) =>
    h("td", { "data-label": headings[n].textContent ?? headings[n] }, content);
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        headings.map((each) => h("th", { scope: "col" }, each)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", {}, row.map(cell))),
    ),
  );
}

// Pairs of a name and a value. Those with no value are left out.
export const facts = (pairs) =>
  h(
    "dl.facts",
    {},
    pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

export function toast(text, kind = "good") {
  const note = h(`.toast.${kind}`, { onclick: () => note.remove() }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), kind === "bad" ? 12000 : 4000);
}

// A button that is off while its work is under way, and shows a failure.
export function action(label, work, attributes = {}) {
  const onclick = async (event) => {
    // By the second click of a double one, another row's button may be under the pointer.
    if (button.ariaDisabled || event.detail > 1) return;
    button.ariaDisabled = "true";
    await work().catch((error) => error.name === "AbortError" || toast(error.message, "bad"));
    button.ariaDisabled = null;
  };
  const button = h("button", { type: "button", onclick, ...attributes }, label);
  return button;
}

function showDialog(title, contentsFor) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title));
  dialog.append(...nodes([contentsFor((answer) => dialog.close(answer))]));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

// Resolves to whether the button `yes` was pressed.
export const ask = (title, body, yes, look = "danger") =>
  showDialog(title, (close) => [
    body,
    h(
      ".buttons",
      {},
      h("button", { autofocus: true, onclick: () => close() }, yes ? "Cancel" : "Close"),
      yes && action(yes, async () => close("yes"), { class: look }),
    ),
  ]);

// A form that stays open, with what was typed, until `save` has worked.
export const askFor = (title, fields, verb, save) =>
  showDialog(title, (close) => {
    const said = h("p.problem", { role: "alert" });
    const onsubmit = (event) => {
      event.preventDefault();
      save().then(
        () => close("yes"),
        (error) => fill(said, error.message),
      );
    };
    const cancel = h("button", { type: "button", onclick: () => close() }, "Cancel");
    const buttons = h(".buttons", {}, cancel, h("button.main", {}, verb));
    return h("form.stack", { onsubmit }, fields, said, buttons);
  });
