// The theme is the system's until it is switched.

const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem("theme") ?? "";
}

export function switchTheme() {
  const isDark = getComputedStyle(root).getPropertyValue("--dark") === "1";
  localStorage.setItem("theme", isDark ? "light" : "dark");
  restoreTheme();
}
