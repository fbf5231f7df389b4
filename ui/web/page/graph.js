// The graph that the server really runs, with the current node lit.
import { get } from "./api.js";
import { h, put, svg } from "./dom.js";
import { recall, remember } from "./storage.js";

// Where nodes stand. One that is not named here gets a row below.
const ROWS = [
  ["__start__"],
  ["compact", "plan", "finish"],
  ["pause", "stage"],
  ["ask", "approve"],
  ["write", "shell", "tools"],
  ["cancel"],
  ["review", "revert"],
  ["__end__"],
];
const MAIN_PATH = `__start__>plan plan>stage stage>approve approve>write approve>shell shell>cancel cancel>review
  review>revert revert>__end__`.split(/\s+/);
const MEANINGS = {
  plan: "The model is asked what to do next.",
  stage: "The next calls are checked and previewed.",
  approve: "A proposal waits for you.",
  ask: "A question waits for you.",
  write: "The approved bytes are being written.",
  shell: "A command is running.",
  tools: "A read, a job, a wait, a sub-agent or one of your own tools is running.",
  compact: "The conversation is being shortened.",
  finish: "The model has answered, and the run is ending.",
  cancel: "The stop is being confirmed.",
  review: "The effects wait for you.",
  revert: "Effects are being taken back.",
  pause: "The run is held until you resume it.",
};
const [WIDTH, ROW, BOX_WIDTH, BOX_HEIGHT] = [272, 56, 60, 24];

function places(nodes) {
  const others = nodes.filter((node) => !ROWS.flat().includes(node)).map((node) => [node]);
  const rows = [...ROWS.map((row) => row.filter((node) => nodes.includes(node))), ...others];
  return new Map(
    rows.flatMap((row, y) => row.map((node, x) => [node, [(WIDTH * (x + 0.5)) / row.length, y * ROW + BOX_HEIGHT]])),
  );
}

/** From the rim of one box to the rim of the other. */
function curve([x1, y1], [x2, y2]) {
  if (y1 === y2) {
    const half = (Math.sign(x2 - x1) * BOX_WIDTH) / 2;
    return half ? `M${x1 + half} ${y1}H${x2 - half}` : `M${x1 + 16} ${y1 - BOX_HEIGHT / 2}c0 -16 26 -10 14 4`;
  }
  const half = (Math.sign(y2 - y1) * BOX_HEIGHT) / 2;
  const bow = x1 === x2 && Math.abs(y2 - y1) > ROW ? half * 4.5 : 0;
  const middle = (y1 + y2) / 2;
  return `M${x1} ${y1 + half}C${x1 + bow} ${middle} ${x2 + bow} ${middle} ${x2} ${y2 - half}`;
}

function picture({ nodes, edges }, current) {
  const at = places(nodes);
  const edge = ({ source, target }) => {
    const kind = source === current ? "next" : MAIN_PATH.includes(`${source}>${target}`) ? "main" : "other";
    return svg("path", { class: `edge ${kind}`, d: curve(at.get(source), at.get(target)) });
  };
  const node = ([name, [x, y]]) =>
    svg(
      "g",
      { class: "node", "aria-current": name === current && "step" },
      svg("rect", {
        x: x - BOX_WIDTH / 2,
        y: y - BOX_HEIGHT / 2,
        width: BOX_WIDTH,
        height: BOX_HEIGHT,
        rx: name[0] === "_" ? 12 : 6,
      }),
      svg("text", { x, y }, name.replaceAll("__", "")),
    );
  const height = Math.max(...[...at.values()].map(([, y]) => y)) + BOX_HEIGHT;
  const label = current ? `The graph. The run is at ${current}.` : "The graph. No run is in it.";
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label },
    edges.map(edge),
    [...at].map(node),
  );
}

let graph = null;
const wideScreen = matchMedia("(min-width: 1200px)");

export function graphPanel() {
  const element = h("aside.graph", { "aria-label": "Graph" });
  const toggle = h("button.quiet", { onclick: flip }, "Graph");
  let [current, drawn] = [null, undefined];

  function open(shown) {
    element.hidden = !shown;
    toggle.ariaPressed = String(shown);
  }

  function flip() {
    open(element.hidden);
    if (wideScreen.matches) remember("graph", !element.hidden);
  }

  async function show(node) {
    current = node;
    graph ??= get("/graph");
    const found = await graph.catch(() => (graph = null));
    if (!found || drawn === current) return;
    drawn = current;
    put(
      element,
      h("h2", "Graph"),
      picture(found, current),
      h("p.dim", current ? MEANINGS[current] : "No run is in the graph."),
    );
  }

  // Where it would cover the conversation, it is shown only when asked for.
  wideScreen.onchange = () => open(wideScreen.matches && recall("graph", true));
  wideScreen.onchange();
  return { element, toggle, show };
}
