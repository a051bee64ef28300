// The figures that this tab has seen in the last ten minutes, by name. They outlast a change of page.

export const HISTORY_MS = 600_000;
/** A rate is averaged over at least this long, once there is that much, since commits come in bursts. */
const SMOOTHING_MS = 4000;

const all = new Map();

function append(name, sample) {
  const samples = all.get(name) ?? [];
  all.set(name, [...samples.filter(({ at }) => at > sample.at - HISTORY_MS), sample]);
  return sample.value;
}

/** Notes a level, such as a lag. */
export function level(name, value) {
  return value == null ? null : append(name, { at: Date.now(), value });
}

/** Notes a total that only grows, and gives its growth per second. That is null at first and after a reset. */
export function growth(name, total) {
  if (total == null) return null;
  const [at, samples] = [Date.now(), all.get(name) ?? []];
  const run = samples.slice(
    Math.max(
      0,
      samples.findLastIndex(({ value }) => value == null),
    ),
  );
  const base = run.findLast((sample) => at - sample.at >= SMOOTHING_MS) ?? run[0];
  const isKnown = base && at > base.at && total >= run.at(-1).total;
  return append(name, { at, total, value: isKnown ? ((total - base.total) * 1000) / (at - base.at) : null });
}

/** A first rate holds from the sample before it, so that two samples already make a line. */
export const points = (name) =>
  (all.get(name) ?? [])
    .map(({ at, value }, index, samples) => ({ at, value: value ?? samples[index + 1]?.value }))
    .filter(({ value }) => value != null);
export const forgetAll = () => all.clear();

setInterval(() => {
  for (const [name, samples] of all) if (samples.at(-1).at < Date.now() - HISTORY_MS) all.delete(name);
}, HISTORY_MS);
