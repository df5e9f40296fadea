// The address holds the page and every choice on it, so a reload or a link gives the same view.

const halves = () => location.hash.split(/\?(.*)/s);
export const parts = () => halves()[0].split("/").slice(1).map(decodeURIComponent);
export const chosen = (name) => new URLSearchParams(halves()[1]).getAll(name);

export function link(names, choices = {}) {
  const query = new URLSearchParams(choices).toString();
  return `#/${names.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

// With `isStep`, the browser's Back undoes it.
export function choose(choices, isStep = false) {
  const query = new URLSearchParams(halves()[1]);
  for (const [name, value] of Object.entries(choices)) {
    query.delete(name);
    for (const each of [value].flat()) if (each || each === "") query.append(name, each);
  }
  history[isStep ? "pushState" : "replaceState"](null, "", link(parts(), query));
}

// A control that starts from the address, and keeps it up to date.
export function bound(name, control, changed) {
  const [given] = chosen(name);
  const isBox = control.type === "checkbox";
  const isOffered = !control.options || [...control.options].some((each) => each.value === given);
  if (isBox) control.checked = given === "true";
  else if (given !== undefined && isOffered) control.value = given;
  control.addEventListener("input", () => {
    choose({ [name]: (isBox ? control.checked : control.value) || null, offset: null });
    changed();
  });
  return control;
}

export const offset = () => Math.max(0, Number.parseInt(chosen("offset")[0], 10) || 0);
