package sqlcore

import (
	"errors"
	"strconv"
)

// SQLite is the dialect of SQLite.
var SQLite = &Dialect{
	now:      "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
	embedded: true,
	words: map[string]string{
		"{in}":               "IN (" + inlineNumbers + ")",
		"{id in}":            "id IN (" + inlineNumbers + ")",
		"{not in}":           "NOT IN (" + inlineNumbers + ")",
		"{insert new}":       "INSERT INTO",
		"{end}":              "ON CONFLICT DO NOTHING",
		"{on conflict}":      "ON CONFLICT (id) DO UPDATE SET",
		"{for update}":       "",
		"{latest}":           "",
		"{replicated}":       "1",
		"{share bit}":        "(1 << (lane & 31))",
		"{lane is free}":     "lane NOT IN (SELECT lane FROM {outbox} WHERE held_until > {now})",
		"{by key}":           "",
		"{delete outbox}":    "DELETE FROM {outbox}",
		"{delete scheduled}": "DELETE FROM {scheduled}",
		"{delete inbox}":     "DELETE FROM {inbox}",
	},

	// In any other journal mode a relay's reads would make commits fail.
	setUp:          []string{"PRAGMA journal_mode = WAL"},
	lockForWriting: "DELETE FROM {version} WHERE 0",

	missingSavepoint: "1",

	versionTable: `CREATE TABLE IF NOT EXISTS {version} (
  version       INTEGER PRIMARY KEY,
  oldest_reader INTEGER NOT NULL
)`,
	// Without AUTOINCREMENT an emptied table reuses its numbers.
	migrations: [][]string{{
		`CREATE TABLE IF NOT EXISTS {outbox} (
  id         INTEGER PRIMARY KEY AUTOINCREMENT,
  lane       INTEGER NOT NULL,
  added_at   INTEGER NOT NULL,
  size       INTEGER NOT NULL,
  attempts   INTEGER NOT NULL DEFAULT 0,
  held_until INTEGER,
  last_error BLOB,
  envelope   BLOB NOT NULL,
  body       BLOB
)`,
		`CREATE INDEX IF NOT EXISTS {prefix}outbox_held ON {outbox} (held_until) WHERE held_until IS NOT NULL`,
		`CREATE TABLE IF NOT EXISTS {scheduled} (
  id       INTEGER PRIMARY KEY AUTOINCREMENT,
  lane     INTEGER NOT NULL,
  due_at   INTEGER NOT NULL,
  size     INTEGER NOT NULL,
  envelope BLOB NOT NULL,
  body     BLOB
)`,
		`CREATE INDEX IF NOT EXISTS {prefix}scheduled_due ON {scheduled} (due_at)`,
		`CREATE TABLE IF NOT EXISTS {relays} (
  id         INTEGER PRIMARY KEY,
  expires_at INTEGER NOT NULL,
  stalled    INTEGER NOT NULL
)`,
		`CREATE TABLE IF NOT EXISTS {shares} (
  id    INTEGER PRIMARY KEY,
  relay INTEGER NOT NULL DEFAULT 0
)`,
		`CREATE TABLE IF NOT EXISTS {inbox} (
  id         BLOB PRIMARY KEY,
  expires_at INTEGER NOT NULL,
  digest     INTEGER,
  owner      BLOB NOT NULL
) WITHOUT ROWID`,
		`CREATE INDEX IF NOT EXISTS {prefix}inbox_expiry ON {inbox} (expires_at)`,
		insertShares,
		insertVersion1,
	}, {
		`CREATE TABLE IF NOT EXISTS {vhosts} (
  id   INTEGER PRIMARY KEY,
  name BLOB NOT NULL
)`,
		insertVersion2,
	}},

	code: func(err error) string {
		err = driverError(err, "sqlite")
		var coded interface{ Code() int } // modernc.org/sqlite
		if errors.As(err, &coded) {
			return sqliteCode(int64(coded.Code()))
		}
		if number := fieldOf(err, "ExtendedCode"); number.CanInt() { // mattn/go-sqlite3
			return sqliteCode(number.Int())
		}
		return ""
	},
	missingTable:  "1",
	staleSnapshot: sqliteBusySnapshot,
	conflicts: []string{
		"5",  // busy
		"6",  // locked
		"15", // lost a race for the write-ahead log
		sqliteBusySnapshot,
	},
	outages: []string{
		"7",  // out of memory
		"8",  // read-only
		"10", // I/O
		"11", // corrupt
		"13", // disk full
		"14", // cannot open
	},
}

// sqliteBusySnapshot is the code for a write in a transaction that has read
// what another has changed since.
const sqliteBusySnapshot = "517"

// sqliteCode reduces an extended code to its primary one, unless the detail matters.
func sqliteCode(extended int64) string {
	if code := strconv.FormatInt(extended, 10); code == sqliteBusySnapshot {
		return code
	}
	return strconv.FormatInt(extended&0xff, 10)
}
