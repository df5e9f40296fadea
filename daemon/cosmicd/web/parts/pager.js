// The Previous and Next buttons of a long list, with the range that is shown.
import { choose } from "../core/address.js";
import { h } from "../core/dom.js";
import { count } from "../core/words.js";

export const PAGE_SIZE = 50;

export function pager({ total, offset, items }, onMove) {
  const step = (label, to, isPossible) => {
    const onclick = () => {
      choose({ offset: to });
      onMove();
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
