/** The API's fields are snake_case and the SDK's camelCase. Only top-level keys change: deeper ones are the user's. */

type CamelName<Name> = Name extends `${infer Head}_${infer Tail}` ? `${Head}${Capitalize<CamelName<Tail>>}` : Name;
export type Camel<T> = { [Name in keyof T as CamelName<Name>]: T[Name] };

function renameKeys(value: object, rename: (name: string) => string): Record<string, unknown> {
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [rename(name), field]));
}

export function camelKeys<T extends object>(value: T): Camel<T> {
  return renameKeys(value, (name) => name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())) as Camel<T>;
}

export function snakeKeys(value: object): Record<string, unknown> {
  return renameKeys(value, (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}
