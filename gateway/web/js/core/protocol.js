// The shapes of docs/protocol.md that several screens share. A shape that one screen uses is declared there.

/** @typedef {"read" | "write" | "approvals" | "admin"} Scope */

/** @typedef {{agentId: string, sessionKey: string}} Address */

/**
 * @typedef {object} Hello
 * @property {{scopes: string[]}} auth
 * @property {{sessionDefaults: {defaultAgentId: string, mainSessionKey: string, scope: string}}} snapshot
 */

/** @typedef {{id: string, name?: string, damaged?: boolean}} Agent */

/**
 * @typedef {object} SessionRow
 * @property {string} key
 * @property {string} agentId
 * @property {string} sessionId
 * @property {"direct" | "group" | "global"} kind
 * @property {string} [channel]
 * @property {boolean} isMain
 * @property {boolean} isBackground
 * @property {string} [label]
 * @property {string} [derivedTitle]
 * @property {string} [senderLabel]
 * @property {string} [subject]
 * @property {string} [lastMessagePreview]
 * @property {number} createdAt
 * @property {number} updatedAt
 * @property {boolean} archived
 * @property {string} [archiveReason]
 * @property {boolean} pinned
 * @property {boolean} unread
 * @property {string} [status]
 * @property {string} [lastRunError]
 * @property {"tombstoned"} [restartRecoveryStatus]
 * @property {boolean} hasActiveRun
 * @property {"running" | "queued" | "retrying" | "waiting-for-model" | "parked" | "exhausted"} [activity]
 * @property {string[]} activeRunIds
 * @property {number} [startedAt]
 * @property {boolean} [runRecovered]
 * @property {boolean} [parked]
 * @property {number} totalTokens
 * @property {number} contextTokens
 * @property {string} modelProvider
 * @property {string} [modelOverride]
 * @property {string} model
 * @property {string} [thinkingLevel]
 * @property {string} [reasoningLevel]
 * @property {string} [parentSessionKey]
 * @property {string} [parentAgentId]
 * @property {string} [forkedFrom]
 * @property {string} [spawnedBy]
 * @property {boolean} [incognito]
 * @property {number} [expiresAt]
 */

/** @typedef {{type: "text", text: string}} TextPart */
/** @typedef {{type: "image", mimeType: string, data: string}} ImagePart */
/** @typedef {{type: "toolCall", id: string, name: string, arguments: Record<string, unknown>}} ToolCallPart */
/** @typedef {TextPart | ImagePart | ToolCallPart} Part */

/** @typedef {{fileName: string, mimeType: string, sizeBytes: number, artifactId?: string}} StoredFile */

/** @typedef {{kind: "reply" | "forward" | "thread_start" | "history" | "edit", text: string, senderLabel?: string}} Quote */

/** @typedef {{input: number, output: number, cacheRead: number, cacheWrite: number, cost?: {total: number}}} Usage */

/**
 * @typedef {object} Message
 * @property {"user" | "assistant" | "toolResult" | "system"} role
 * @property {string | Part[]} content
 * @property {number} timestamp
 * @property {{id: string, seq: number, runId?: string, kind?: string, aboutFile?: boolean}} __openclaw
 * @property {string} [senderLabel]
 * @property {string} [source] Who wrote it in which chat, in words.
 * @property {StoredFile[]} [attachments]
 * @property {Quote[]} [quotes]
 * @property {string} [model]
 * @property {string} [stopReason]
 * @property {string} [errorMessage]
 * @property {Usage} [usage]
 * @property {string} [toolCallId]
 * @property {string} [parentToolCallId]
 * @property {boolean} [isError]
 * @property {boolean} [isPending] A tool's result that only says that its call still waits.
 */

/** @typedef {{runId: string, acceptedAt: number, state: string, message: Message}} PendingInput */

/**
 * A picture or a file on its way to the gateway. `content` is base64.
 * @typedef {{mimeType: string, content: string, fileName?: string}} Attachment
 */

/**
 * @typedef {object} Wait
 * @property {string} id
 * @property {string} kind
 * @property {string} agentId
 * @property {string} sessionKey
 * @property {string} runId
 * @property {string} tool
 * @property {number} createdAtMs
 * @property {number} [expiresAtMs]
 * @property {boolean} detached
 * @property {string} [arguments]
 * @property {string} [text]
 * @property {boolean} [offersAlways]
 * @property {string} [targetSessionKey]
 */

export {};
