CREATE TABLE planlimit_schema (version integer NOT NULL);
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
SELECT limiter, account, value ->> 'name' AS limit_name, coalesce(value ->> 'key', '') AS key_digest,
	datetime(value ->> 'start', 'unixepoch') AS period_start,
	datetime(value ->> 'end', 'unixepoch') AS period_end, value ->> 'used' AS used, value ->> 'overage' AS overage
FROM planlimit_state, json_each(state, '$.quotas');
