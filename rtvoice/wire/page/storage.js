// Values that last as long as the tab. With site data blocked, they last until a reload.
const values = new Map();
const toKey = (name) => `rtvoice ${name} ${location.pathname}`; // agents behind one proxy share an origin

export function saveValue(name, value) {
  values.set(name, value);
  try {
    sessionStorage.setItem(toKey(name), value);
  } catch {
    // It stays in `values`.
  }
}

/** Null if there is none. */
export function loadValue(name) {
  try {
    return values.get(name) ?? sessionStorage.getItem(toKey(name));
  } catch {
    return null;
  }
}
