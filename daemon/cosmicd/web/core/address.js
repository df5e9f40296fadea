// The URL holds the page and all its settings, so that a reload or a link gives the same view.

const pathAndQuery = () => location.hash.split(/\?(.*)/s);
export const parts = () => pathAndQuery()[0].split("/").slice(1).map(decodeURIComponent);
export const chosen = (name) => new URLSearchParams(pathAndQuery()[1]).getAll(name);

export function link(names, choices = {}) {
  const query = new URLSearchParams(choices).toString();
  return `#/${names.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

// Stores settings in the URL. With `addsHistory`, the browser's Back button undoes the change.
export function choose(choices, addsHistory = false) {
  const query = new URLSearchParams(pathAndQuery()[1]);
  for (const [name, value] of Object.entries(choices)) {
    query.delete(name);
    for (const item of [value].flat()) if (item || item === "") query.append(name, item);
  }
  history[addsHistory ? "pushState" : "replaceState"](null, "", link(parts(), query));
}

// Sets a form control from the URL's parameter `name`, and updates the URL as the control changes.
export function bound(name, control, onChange) {
  const [initial] = chosen(name);
  const isCheckbox = control.type === "checkbox";
  const isOffered =
    !control.options || [...control.options].some((option) => option.value === initial);
  if (isCheckbox) control.checked = initial === "true";
  else if (initial !== undefined && isOffered) control.value = initial;
  control.addEventListener("input", () => {
    choose({ [name]: (isCheckbox ? control.checked : control.value) || null, offset: null });
    onChange();
  });
  return control;
}

export const offset = () => Math.max(0, Number.parseInt(chosen("offset")[0], 10) || 0);
