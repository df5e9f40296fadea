// Which part of a long list is shown, and the way to the rest.
import { choose } from "../core/address.js";
import { h } from "../core/dom.js";
import { count } from "../core/words.js";

export const PAGE_SIZE = 50;

export function pager({ total, offset, items }, moved) {
  const step = (label, to, isPossible) => {
    const onclick = () => {
      choose({ offset: to });
      moved();
    };
    return h("button", { onclick, disabled: !isPossible, "data-key": label }, label);
  };
  const end = offset + items.length;
  return (
    total > items.length &&
    h(
      ".pager",
      {},
      h("span.muted", {}, `${count(offset + 1)}–${count(end)} of ${count(total)}`),
      step("Previous", Math.max(0, offset - PAGE_SIZE), offset > 0),
      step("Next", end, end < total),
    )
  );
}
