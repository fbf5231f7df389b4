// Tells a thread as it happens, from its events.
import { callRow } from "./call.js";
import { h, put } from "./dom.js";
import { markdown } from "./markdown.js";
import { badge, counted, dated, dollars, oneLine, prose, withoutAdvice } from "./text.js";

const LONG_TEXT = 20_000;
const NOTICE_MARK = "[Interlock] ";

function said(text, label) {
  const body = h("div.said", prose(text.slice(0, LONG_TEXT)));
  const all = h("button.quiet", { onclick: () => put(body, prose(text)) }, "Show all");
  if (text.length > LONG_TEXT) body.append(" … ", all);
  return h("div.user", label && h("div.label", label), body);
}

function usage({ requests, input_tokens, output_tokens, cost_usd }) {
  const tokens = `, ${counted(input_tokens, "token")} in, ${output_tokens.toLocaleString("en")} out`;
  return (
    counted(requests, "model request") +
    (input_tokens ? tokens : "") +
    (cost_usd == null ? "" : `, ${dollars(cost_usd)}`)
  );
}

const WAYS_BACK = {
  rewind: ["Rewind…", "Go back to before this run, or fork from there"],
  fork: ["Fork…", "Start another thread from before this run"],
};

/** `goBack` is given "rewind" or "fork", and the event with which the run started. */
export function conversation(goBack) {
  const past = h("div.log", { role: "log" });
  const [streamed, thinking] = [h("div.reply.streaming"), h("div.thinking", { hidden: true }, "Thinking")];
  const calls = new Map();
  const questions = new Map();
  /** What each run has added, and the list of the one that is going on. */
  const told = new Map();
  let current = null;
  /** The model's latest reply, which is not shown twice while a draft's approval has it. */
  let latest = null;
  /** Two entries whose events come before those of what happened first: a run's task, and a rejection. */
  let [task, rejection] = [null, null];
  const addBefore = (later, entry) => {
    add(entry);
    later?.before(entry);
  };
  const add = (...entries) => {
    past.append(...entries);
    current?.push(...entries);
  };
  const line = (kind, ...content) => add(h(`p.${kind}`, content));
  const dropReply = () => put(streamed);
  let wayBack = "fork";
  const labelled = (button) =>
    Object.assign(button, { textContent: WAYS_BACK[wayBack][0], title: WAYS_BACK[wayBack][1] });

  const on = {
    run_started(event) {
      current = [];
      told.set(event.run, current);
      task = event.task.startsWith(NOTICE_MARK)
        ? h("p.aside", prose(event.task.slice(NOTICE_MARK.length).split(/(?<=\.) /)[0]))
        : said(event.task, event.images > 0 && `With ${counted(event.images, "image")}`);
      add(task);
      const back = h("button.quiet", { "aria-haspopup": "dialog", onclick: () => goBack(wayBack, event) });
      past.append(h("div.run-actions", dated(event.at), labelled(back)));
    },
    rewound({ runs, redo }) {
      for (const entry of runs.flatMap((run) => told.get(run) ?? [])) entry.classList.toggle("rewound", !redo);
      line(
        "aside",
        redo
          ? `The model sees ${counted(runs.length, "run")} again.`
          : `Rewound: the model no longer sees ${counted(runs.length, "run")}.`,
      );
    },
    run_changed({ state }) {
      line("aside", { stopping: "Stopping. Nothing more can start.", paused: "Paused." }[state] ?? "Going on.");
    },
    run_ended({ state, cause, ...event }) {
      dropReply();
      if (cause?.reason) line(state === "failed" ? "failure" : "aside", prose(cause.reason));
      line("ending", badge(state), cause && h("span", cause.short), h("span", usage(event.usage)));
      current = null;
    },
    replied({ agent, text, markdown: tree }) {
      if (!agent) dropReply();
      if (!text.trim()) return;
      const reply = h(agent ? "div.reply.nested" : "div.reply", agent && h("div.label", "Sub-agent"), markdown(tree));
      add(reply);
      if (!agent) {
        if (latest) latest.reply.hidden = false;
        latest = { reply, text };
      }
    },
    retrying({ why, delay_s, attempt }) {
      dropReply();
      line("notice", `${oneLine(why).replace(/\.$/, "")}. Retrying in ${delay_s.toFixed(1)} s (attempt ${attempt}).`);
    },
    call_changed(event) {
      const refused = ["rejected", "skipped"].includes(event.state);
      if (!calls.has(event.call))
        addBefore(refused ? rejection : null, calls.set(event.call, callRow(event)).get(event.call).element);
      calls.get(event.call).update(event);
    },
    request_changed({ request, kind, state, detail }) {
      if (kind === "question" && state === "pending") {
        if (!questions.has(request))
          add(questions.set(request, h("div.exchange", { hidden: true }, h("p.asked", prose(detail)))).get(request));
      } else if (state === "answered") {
        Object.assign(questions.get(request), { hidden: false }).append(said(detail, "Your answer"));
      } else if (state === "rejected") {
        rejection = h("p.aside", "You rejected the proposal", detail ? `: ${prose(detail)}` : ".");
        add(rejection);
      } else if (state === "reviewed") line("aside", "Reviewed", detail ? `: ${oneLine(detail)}` : ".");
    },
    stop_changed({ state, survivors }) {
      if (state === "unconfirmed")
        line("failure", `The stop is not confirmed. Still running: ${oneLine(survivors.join("; "))}`);
    },
    late_result: () =>
      line("aside", "A result came after the stop began. It is kept as evidence, and changes nothing."),
    reverted({ sentences, redo }) {
      if (redo) line("aside", "You asked for a redo.");
      const kinds = { done: "aside", left: "notice", conflict: "failure" };
      for (const { tone, text } of sentences.slice(0, 50)) line(kinds[tone], oneLine(text));
    },
    message_changed({ state, starts_run, text }) {
      if (starts_run) task = null;
      else if (state === "delivered") addBefore(task, said(text));
      else if (state === "withdrawn") line("aside", "Withdrawn: ", prose(text));
    },
    notice: ({ text, advice }) => line("notice", prose(withoutAdvice(text, advice))),
    text_delta: ({ agent, text, reasoning }) => !agent && !reasoning && streamed.append(prose(text)),
    reply_dropped: ({ agent }) => !agent && dropReply(),
    output_delta: ({ call, text }) => calls.get(call)?.print(text),
  };

  return {
    element: h("div", past, streamed, thinking),
    onEvent(event) {
      if (event.type !== "message_changed") task = null;
      if (event.type === "replied") rejection = null;
      on[event.type]?.(event);
    },
    show(status) {
      const way = status.presentation.actions.includes("rewind") && status.inFlight.length === 0 ? "rewind" : "fork";
      if (way !== wayBack) {
        wayBack = way;
        past.querySelectorAll(".run-actions button").forEach(labelled);
      }
      if (latest) latest.reply.hidden = latest.text === status.pending?.answer;
      thinking.hidden = !(status.run?.state === "running" && status.owned && status.node === "plan");
      const drafted = new Set(status.calls.filter((call) => call.drafted).map(({ id }) => id));
      for (const [id, row] of calls) row.mark(drafted.has(id), !status.owned && status.run.state !== "stopping");
      if (!status.owned) dropReply();
    },
    pollOutput: () => {
      for (const row of calls.values()) row.pollOutput();
    },
    /** A new connection begins with all that the deltas have added up to. */
    dropDeltas() {
      dropReply();
      for (const row of calls.values()) row.dropOutput();
    },
  };
}
