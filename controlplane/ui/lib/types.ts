// Short names for the types that .ci/check/dashboard derives from the node's OpenAPI document. No browser loads this.

import type { components, paths } from "openapi";

export type Schemas = components["schemas"];
export type Overview = Schemas["Overview"];
export type Member = Schemas["Member"];
export type Key = Schemas["Key"];
export type Team = Schemas["Team"];

export type Method = "get" | "post" | "put" | "patch" | "delete";
export type Path<M extends Method> = {
  [P in keyof paths]: paths[P] extends Record<M, object> ? P : never;
}[keyof paths];

type Json<T> = { content: { "application/json": T } };
type Operation<M extends Method, P extends keyof paths> = paths[P][M];

export type Reply<M extends Method, P extends keyof paths> =
  Operation<M, P> extends { responses: { 200: Json<infer T> } } ? T : unknown;

export type Options<M extends Method, P extends keyof paths> = {
  /** It stands for the path's variable. */
  which?: string;
  query?: Operation<M, P> extends { parameters: { query?: infer Q } } ? Q : never;
  body?: Operation<M, P> extends { requestBody: Json<infer T> } ? T : never;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** In milliseconds. */
  patience?: number;
};
