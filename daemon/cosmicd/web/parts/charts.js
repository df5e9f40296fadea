// ECharts, in the page's colours. It draws on a canvas, tooltips included, so names stay text.
import { library } from "../core/libraries.js";

export const PALETTE = [
  ...["#7c6ff7", "#14b8a6", "#f59e0b", "#ec4899", "#38a3f5", "#84cc16"],
  ...["#e5484d", "#a1785c", "#c45fe0", "#8b93a7", "#1f9d55", "#2f62d9"],
];

// Returns the function that gives the chart its axes and series. `pointed` hears which x the
// pointer is at, or null.
export function chart(element, signal, pointed = () => {}) {
  let [drawn, last] = [null, null];
  function draw(option = last) {
    last = option;
    if (signal.aborted || !option || !drawn) return;
    const style = getComputedStyle(element);
    const [color, grid] = [style.color, style.borderTopColor];
    const { backgroundColor } = getComputedStyle(element.closest(".card"));
    const tip = { backgroundColor, borderColor: grid, textStyle: { color } };
    const axis = (given) => ({
      axisLine: { lineStyle: { color: grid } },
      axisTick: { show: false },
      splitLine: { lineStyle: { color: grid } },
      nameTextStyle: { color },
      ...given,
      axisLabel: { color, hideOverlap: true, ...given.axisLabel },
    });
    const whole = {
      animation: false,
      color: PALETTE,
      textStyle: { fontFamily: style.fontFamily },
      tooltip: {
        trigger: "axis",
        renderMode: "richText",
        confine: true,
        valueFormatter: round,
        ...tip,
        ...option.tooltip,
      },
      grid: { left: 8, right: 16, top: 36, bottom: 8, containLabel: true, ...option.grid },
      legend: {
        type: "scroll",
        top: 0,
        left: 0,
        icon: "roundRect",
        itemHeight: 4,
        textStyle: { color },
        ...option.legend,
      },
      xAxis: axis({ splitLine: { show: false }, ...option.xAxis }),
      yAxis: axis(option.yAxis),
      series: option.series,
    };
    drawn.setOption(whole, { replaceMerge: ["series", "yAxis"] });
  }
  library("echarts.esm.min.js").then((echarts) => {
    if (signal.aborted) return;
    drawn = echarts.init(element);
    drawn.on("updateAxisPointer", ({ axesInfo }) => pointed(axesInfo[0]?.value ?? null));
    const sizes = new ResizeObserver(() => drawn.resize());
    sizes.observe(element);
    signal.addEventListener("abort", () => {
      sizes.disconnect();
      drawn.dispose();
    });
    draw();
  });
  addEventListener("theme", () => draw(), { signal });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(), { signal });
  return draw;
}

export const round = (value) => (value == null ? "–" : `${+Number(value).toPrecision(4)}`);
export const line = (name, data, more) => ({
  type: "line",
  name,
  data,
  showSymbol: data.length < 3,
  lineStyle: { width: 2 },
  ...more,
});
