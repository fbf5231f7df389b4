// What a status allows.

export const isOver = ({ run }) => !run || ["completed", "cancelled", "failed"].includes(run.state);

export function canResume(status) {
  const { run, pending, owned, inbox } = status;
  if (run?.state === "paused" || run?.state === "orphaned") return true;
  if (pending) return false;
  if (run?.state === "completed") return inbox.some((message) => message.state === "accepted") && !owned;
  return run?.state === "running" ? !owned : Boolean(run) && isOver(status);
}
