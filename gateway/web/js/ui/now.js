import { useEffect, useState } from "./html.js";

/**
 * The time, for a component that shows an age or a countdown.
 * @param {number} everyMs
 */
export function useNow(everyMs) {
  const [, setNow] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return Date.now();
}
