CREATE TABLE planlimit_schema (version integer NOT NULL);
CREATE TABLE planlimit_state (
	limiter text COLLATE "C" NOT NULL,
	account text COLLATE "C" NOT NULL,
	part    text COLLATE "C" NOT NULL,
	state   text NOT NULL,
	expires bigint NOT NULL,
	PRIMARY KEY (limiter, account, part)
) WITH (fillfactor = 70);
CREATE INDEX planlimit_state_expires ON planlimit_state (expires);
CREATE VIEW planlimit_usage AS
SELECT limiter, account, q.name AS limit_name, coalesce(q.key, '') AS key_digest,
	to_timestamp(q.start) AT TIME ZONE 'UTC' AS period_start,
	to_timestamp(q."end") AT TIME ZONE 'UTC' AS period_end, q.used, q.overage
FROM planlimit_state, json_to_recordset(state::json -> 'quotas')
	AS q(name text, key text, start bigint, "end" bigint, used bigint, overage bigint);
