// Dates, in the reader's language.

/**
 * In the browser's time zone.
 * @param {number} at
 */
export const dateAndTime = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} day A UTC day, such as 2030-01-31. */
export const dayName = (day) => new Date(day).toLocaleDateString(undefined, { dateStyle: "medium", timeZone: "UTC" });
