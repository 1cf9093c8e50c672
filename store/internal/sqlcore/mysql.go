package sqlcore

import "strconv"

// MySQL is the dialect of MySQL.
var MySQL = &Dialect{
	now:         "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)",
	schemaQuote: "`",
	words: map[string]string{
		"{in}":     "IN (" + inlineNumbers + ")",
		"{not in}": "NOT IN (" + inlineNumbers + ")",
		// MySQL searches the index once for each number in a list, so ranges are faster.
		"{id in}": "(" + inlineRanges + ")",
		// IGNORE would also truncate silently, but every value has a bounded length.
		"{insert new}":   "INSERT IGNORE INTO",
		"{end}":          "",
		"{on conflict}":  "ON DUPLICATE KEY UPDATE",
		"{for update}":   "FOR UPDATE",
		"{latest}":       "LOCK IN SHARE MODE",
		"{replicated}":   "1",
		"{share bit}":    "(1 << (lane & 31))",
		"{lane is free}": "lane NOT IN (SELECT /*+ SUBQUERY(MATERIALIZATION) */ lane FROM {outbox} FORCE INDEX (held) WHERE held_until > {now})",
		// On a small table MySQL prefers a scan, which locks every row and gap, and
		// so waits for each open transaction that has inserted one. It scans despite
		// FORCE INDEX if a statement names no column outside the key.
		"{by key}":           "FORCE INDEX (PRIMARY)",
		"{delete outbox}":    "DELETE {outbox} FROM {outbox} FORCE INDEX (PRIMARY)",
		"{delete scheduled}": "DELETE {scheduled} FROM {scheduled} FORCE INDEX (PRIMARY)",
		"{delete inbox}":     "DELETE {inbox} FROM {inbox} FORCE INDEX (PRIMARY)",
	},

	readCommitted:    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
	selectAutocommit: "SELECT @@autocommit",
	// A deadlock rolls back the transaction and a DDL statement commits it. In both
	// cases the connection accepts further statements.
	noAutocommit:     Settings{Set: []string{"SET autocommit = 0"}, Reset: []string{"SET autocommit = 1"}},
	missingSavepoint: "1305",

	versionTable: `CREATE TABLE IF NOT EXISTS {version} (
  version       INT PRIMARY KEY,
  oldest_reader INT NOT NULL
) ENGINE = InnoDB`,
	migrations: [][]string{{
		`CREATE TABLE IF NOT EXISTS {outbox} (
  id         BIGINT AUTO_INCREMENT PRIMARY KEY,
  lane       BIGINT NOT NULL,
  added_at   BIGINT NOT NULL,
  size       INT NOT NULL,
  attempts   INT NOT NULL DEFAULT 0,
  held_until BIGINT,
  last_error BLOB,
  envelope   MEDIUMBLOB NOT NULL,
  body       LONGBLOB,
  INDEX held (held_until)
) ENGINE = InnoDB`,
		`CREATE TABLE IF NOT EXISTS {scheduled} (
  id       BIGINT AUTO_INCREMENT PRIMARY KEY,
  lane     BIGINT NOT NULL,
  due_at   BIGINT NOT NULL,
  size     INT NOT NULL,
  envelope MEDIUMBLOB NOT NULL,
  body     LONGBLOB,
  INDEX due (due_at)
) ENGINE = InnoDB`,
		`CREATE TABLE IF NOT EXISTS {relays} (
  id         BIGINT PRIMARY KEY,
  expires_at BIGINT NOT NULL,
  stalled    INT NOT NULL
) ENGINE = InnoDB`,
		`CREATE TABLE IF NOT EXISTS {shares} (
  id    INT PRIMARY KEY,
  relay BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB`,
		`CREATE TABLE IF NOT EXISTS {inbox} (
  id         VARBINARY(80) PRIMARY KEY,
  expires_at BIGINT NOT NULL,
  digest     BIGINT,
  owner      VARBINARY(16) NOT NULL,
  INDEX expiry (expires_at)
) ENGINE = InnoDB`,
		insertShares,
		insertVersion1,
	}, {
		`CREATE TABLE IF NOT EXISTS {vhosts} (
  id   BIGINT PRIMARY KEY,
  name VARBINARY(255) NOT NULL
) ENGINE = InnoDB`,
		insertVersion2,
	}},

	code: func(err error) string {
		if number := fieldOf(driverError(err, "mysql"), "Number"); number.CanUint() {
			return strconv.FormatUint(number.Uint(), 10)
		}
		return ""
	},
	missingTable: "1146",
	conflicts: []string{
		"1205", // lock wait timeout
		"1213", // deadlock
		"3101", // lost a group replication conflict
		"3572", // lock not available
	},
	outages: []string{
		"1021", "1114", // disk or table full
		"1037", "1041", // out of memory
		"1040", "1203", // too many connections
		"1053",                 // shutting down
		"1180",                 // storage error during commit
		"1290", "1792", "1836", // read-only, as a demoted primary is
		"1927", "4031", // connection ended by the server
	},
}
