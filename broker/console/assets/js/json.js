// Reading JSON without turning its numbers into doubles, which would change a 64-bit integer.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

/** The fields of a valid JSON object, each as its own JSON text. */
export function fields(json) {
  const found = new Map();
  let [depth, previous, name, start] = [0, null, null, 0];
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (depth === 1 && token === ":") [name, start] = [JSON.parse(previous), index + 1];
    if (depth === 1 && name !== null && (token === "," || token === "}")) {
      found.set(name, json.slice(start, index).trim());
    }
    depth += opens(token) - closes(token);
    previous = token;
  }
  return found;
}

/** A string's contents, null for null, and anything else as it is written. */
export function plain(json = "null") {
  if (json === "null") return null;
  return json.startsWith('"') ? JSON.parse(json) : json;
}

/** An object or array over several lines. Any other text is left alone. */
export function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return text;
  } catch {
    return text;
  }
  let [depth, previous, result] = [0, "", ""];
  const newLine = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  for (const [token] of text.matchAll(TOKEN)) {
    depth -= closes(token);
    if (previous === "," || opens(previous) !== closes(token)) result += newLine();
    result += token === ":" ? ": " : token;
    depth += opens(token);
    previous = token;
  }
  return result;
}
