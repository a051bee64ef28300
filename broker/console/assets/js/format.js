// Numbers, times and names as people read them. A figure that is not known is a dash.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => (number == null ? UNKNOWN : whole.format(number));
export const compact = (number) => (number == null ? UNKNOWN : short.format(Math.round(number * 10) / 10));
export const rate = (number) => (number == null ? UNKNOWN : `${compact(number)}/s`);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, figure) => items.reduce((total, item) => total + (figure(item) ?? 0), 0);

export function bytes(number) {
  if (number == null) return UNKNOWN;
  const power = Math.min(5, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  const scaled = number / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** Epoch milliseconds, as a number or as digits, in UTC. One that is no date is shown as it came. */
export function time(milliseconds) {
  if (milliseconds == null) return UNKNOWN;
  const date = new Date(Number(milliseconds));
  return isNaN(date) ? String(milliseconds) : date.toISOString().replace("T", " ").slice(0, -1);
}

export const timeOfDay = (milliseconds) => time(milliseconds).slice(11, 19);

const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** Spells out the characters that are invisible or reorder text. Tabs and line breaks stay. */
export const visible = (text) =>
  text.replace(CONTROLS, (control) => `\\u{${control.charCodeAt(0).toString(16)}}`);
