-- The stored format, which layout.go reads too and docs/stores.md describes.
--
-- Numbers are packed doubles, since turning one into text loses digits. Every
-- value but the version starts with the second at which it may be pruned.

local call, pack, read = redis.call, struct.pack, struct.unpack
local sub, unpack, pcall = string.sub, unpack, pcall

local WORD = 8 -- bytes in a number
local NEVER = 1 / 0

-- An account is marked as format 2 once it has something that format 1 has not.
local VERSION_FIELD, VERSION = 'v', '2'

local function is_readable(version) return not version or version == VERSION or version == '1' end

-- A log has its total, its first chunk, its next chunk and its front; then words.
local LOG, LOG_SIZE = '<ddI4I4H', 26
local CHUNK = 16 -- words

-- A row has two periods, each its start, end, keep and used, or else zeros. Then
-- come the marks of each: overage, max and overage_from. Format 1 may leave those
-- out. A wide row, which is format 2, goes on with the granted and waived of each.
local SHORT_ROW_SIZE = 64
local ROW, ROW_SIZE = '<dddI4dddI4ddddddd', 112
local WIDE_ROW, WIDE_ROW_SIZE = '<dddI4dddI4ddddddddddd', 144

-- A period's max is stored times this. The first release keeps a count in that
-- place, and takes a fraction below zero for none.
local MAX_SCALE = -2 ^ -60

-- A list of holds has their total; then each one's expiry in microseconds and
-- amount, in order of expiry. A grant has what is spent.
local PAIR, PAIR_SIZE = '<dd', 16
