CREATE TABLE planlimit_schema (version integer NOT NULL, format integer NOT NULL DEFAULT 2);
CREATE TABLE planlimit_state (
	limiter TEXT NOT NULL,
	account TEXT NOT NULL,
	part    TEXT NOT NULL,
	state   TEXT NOT NULL,
	expires INTEGER NOT NULL,
	PRIMARY KEY (limiter, account, part)
) WITHOUT ROWID;
CREATE INDEX planlimit_state_expires ON planlimit_state (expires);
CREATE VIEW planlimit_usage AS
SELECT limiter, account, value ->> 1 AS limit_name, value ->> 2 AS key_digest,
	datetime(value ->> 3, 'unixepoch') AS period_start, datetime(value ->> 4, 'unixepoch') AS period_end,
	CAST(value ->> 6 AS INTEGER) AS used, CAST(value ->> 7 AS INTEGER) AS overage,
	substr(part, instr(part || ' ', ' ') + 1) AS label, coalesce(CAST(value ->> 11 AS INTEGER), 0) AS granted,
	nullif(nullif(CAST(value ->> 10 AS INTEGER), -1), 9223372036854775807) AS included
FROM planlimit_state,
	json_each('[["' || replace(replace(replace(state, ';r =', ' '), ' ', '","'), ';', '"],["') || '"]]')
WHERE value ->> 0 = 'q' AND limiter NOT GLOB 'shadow:*';
