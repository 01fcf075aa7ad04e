// The reply of GET /v1/overview. Only the type checker reads this file.

/**
 * @typedef {object} Overview
 * @property {Identity} node
 * @property {Recent} recent
 * @property {History} history
 * @property {string[]} notices
 * @property {Model[]} models
 * @property {Member[]} nodes
 */

/**
 * @typedef {object} Identity
 * @property {string} id
 * @property {string} role
 * @property {string} version
 * @property {"ready" | "joining" | "draining"} state
 * @property {string} policy
 * @property {string} join
 * @property {boolean} alone
 * @property {boolean} needs_secret
 * @property {boolean} needs_signature
 */

/**
 * @typedef {object} Traffic
 * @property {number} seconds
 * @property {number} requests
 * @property {number} errors
 * @property {number} tokens
 * @property {FirstToken | null} first_token
 */

/** @typedef {Traffic & {running: number, queued: number, verdict: string | null, resuming: Resuming | null}} Recent */

/**
 * @typedef {object} Resuming
 * @property {number} resumed
 * @property {number | null} pause_ms
 * @property {Record<string, number>} not_resumed By reason.
 */

/**
 * @typedef {object} FirstToken
 * @property {number} mean_ms
 * @property {number} network_ms
 * @property {number} queue_ms
 * @property {number} engine_ms
 */

/**
 * @typedef {object} History
 * @property {number} seconds How far it reaches back when it is full.
 * @property {Traffic[]} steps Oldest first.
 */

/**
 * @typedef {object} Model
 * @property {string} service
 * @property {string} name
 * @property {number} replicas
 * @property {number} running
 * @property {number | null} slots
 * @property {number} queued
 * @property {number} rate
 * @property {number} refused
 * @property {number | null} first_token_ms
 * @property {boolean} chat
 */

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {"head" | "relay" | "worker"} role
 * @property {string} name
 * @property {string} state
 * @property {boolean} troubled
 * @property {string[]} models
 * @property {string[]} engines
 * @property {boolean | null} keeps_teams_apart
 * @property {string[]} continues
 * @property {string | null} gpu
 * @property {string | null} cluster
 * @property {string | null} job
 * @property {Record<string, string>} labels
 * @property {string} version
 * @property {number} trust
 * @property {string | null} path
 * @property {string | null} relay
 * @property {number | null} rtt_ms
 * @property {number | null} loss
 * @property {number} running
 * @property {number | null} slots
 * @property {number | null} first_token_ms
 * @property {number | null} seconds_left
 */

export {};
