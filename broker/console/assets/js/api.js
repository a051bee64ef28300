// Calls to the node. Addresses are relative, so that the console works under a proxy's path.

const POLL_MS = 2000;

/** Tells the frame that the login has ended. */
export const events = new EventTarget();

/** A query string of the fields that have a value. */
export function search(fields) {
  const given = Object.entries(fields).filter(([, value]) => value != null);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function send(path, { method = "GET", query = {}, body, signal } = {}) {
  // The first header keeps the browser's own password dialog away, and the node from using what that was given.
  const headers = { "X-Requested-With": "console", ...(body && { "Content-Type": "application/json" }) };
  let response;
  try {
    response = await fetch(path + search(query), {
      method,
      headers,
      signal,
      body: body && JSON.stringify(body),
    });
  } catch {
    throw new Error("This node does not answer. Check that it runs, or open the console of another node.");
  }
  if (response.ok) return response;
  if (response.status === 401 && path !== "api/session") events.dispatchEvent(new Event("loggedout"));
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The node answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const call = async (path, options) => (await send(path, options)).json();

/** The lines of a streamed answer, unparsed, in the batches in which they arrive. */
export async function* lines(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => {
      throw new Error("The node ended the answer early, so it is incomplete. Run it again.");
    });
    if (done) return;
    const batch = value.split("\n");
    batch[0] = rest + batch[0];
    rest = batch.pop();
    yield batch;
  }
}

/** Runs `step` until the signal aborts: not in a hidden tab, and less often when the cluster is slow. */
export async function repeat(signal, step, interval = POLL_MS) {
  for (let round = 0; !signal.aborted; round++) {
    const started = performance.now();
    if (round === 0 || !document.hidden) await step();
    // A rate needs two samples, so the second comes early.
    const pause = round === 0 ? interval / 2 : Math.max(interval, performance.now() - started);
    await new Promise((resolve) => setTimeout(resolve, Math.min(pause, 5 * interval)));
  }
}
