// What a thread's state means.

export const isOver = ({ run }) => !run || ["completed", "cancelled", "failed"].includes(run.state);

/** Whether a thread of the list goes on only once a person acts. */
export const needsPerson = ({ waits_for, state }) => Boolean(waits_for) || ["paused", "orphaned"].includes(state);
