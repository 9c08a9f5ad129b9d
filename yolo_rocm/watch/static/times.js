// Times are shown in the browser's zone and format, and with their date unless it is today.

const formatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (time) => format.format(new Date(time));
};

export const clock = formatter({ timeStyle: "medium" });
export const minute = formatter({ timeStyle: "short" });
export const hour = formatter({ hour: "numeric" });
export const shortDate = formatter({ month: "short", day: "numeric" });
export const weekdayDate = formatter({ weekday: "short", month: "short", day: "numeric" });
const fullDate = formatter({ dateStyle: "full" });

// The midnight that begins the day of `time`, or of that many days later.
export function midnight(time, days = 0) {
  const date = new Date(time);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + days);
}

export const isSameDay = (one, other) => +midnight(one) === +midnight(other);
export const isToday = (time) => isSameDay(time, Date.now());
export const moment = (time) => (isToday(time) ? clock(time) : `${shortDate(time)}, ${clock(time)}`);

export function dayName(time) {
  if (isToday(time)) return `Today, ${fullDate(time)}`;
  return isToday(midnight(time, 1)) ? `Yesterday, ${fullDate(time)}` : fullDate(time);
}

export function duration(seconds) {
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))}\u00a0s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}\u00a0min`;
  return `${Number((seconds / 3600).toFixed(1))}\u00a0h`;
}

// As a datetime-local field holds it, such as 2025-06-01T14:03. Empty if it is no time.
export function fieldValue(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60000).toJSON()?.slice(0, 16) ?? "";
}

export const dayValue = (time) => fieldValue(time).slice(0, 10);
