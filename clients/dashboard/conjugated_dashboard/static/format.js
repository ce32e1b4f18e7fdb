const DASH = "–";

// With `width`, that of its interval, a number gets as many digits as tell the interval's ends apart.
export function number(value, width) {
  if (Array.isArray(value)) return `[${value.map((item) => number(item)).join(", ")}]`;
  if (value === null || value === undefined) return DASH;
  const needed = width > 0 && value ? Math.ceil(Math.log10(Math.abs(value) / width)) + 2 : 0;
  const digits = Math.min(Math.max(needed, 4), 15);
  const size = Math.abs(value);
  if (size && (size < 1e-5 || size >= 1e13)) return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
  return value.toLocaleString("en-US", { maximumSignificantDigits: Math.max(digits, Math.ceil(Math.log10(size || 1))) });
}

export function interval(ends, show = number) {
  if (!ends || ends[0] === null || ends[1] === null) return DASH;
  return ends.map((end) => show(end, ends[1] - ends[0])).join(" to ");
}

export const count = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 0 });
export const compact = (value) => value.toLocaleString("en-US", value < 1e6 ? {} : { notation: "compact", maximumFractionDigits: 2 });
export const percent = (share) => (share > 0.9995 ? "> 99.9%" : share < 0.0005 ? "< 0.1%" : `${(100 * share).toFixed(1)}%`);
export const change = (share) => (share === null ? DASH : `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}%`);
export const moment = (seconds) => new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const bytes = (size) => (size < 1e9 ? `${(size / 1e6).toFixed(1)} MB` : `${(size / 1e9).toFixed(2)} GB`);

export function duration(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}
