package sqlcore

import (
	"strings"

	"github.com/surehop/surehop/idempotency"
)

// Dialect is one database's SQL and error codes.
type Dialect struct {
	// now is the time in Unix milliseconds.
	now string
	// embedded says that the database runs in this process, so time.Now is its clock.
	embedded bool
	// numberedArguments asks for $1, $2 in place of ?.
	numberedArguments bool
	// schemaQuote encloses a schema's name. It is empty if there are no schemas.
	schemaQuote string
	// words gives the SQL for each of these:
	//
	//	{in}, {not in}       a test against a numbers argument
	//	{id in}              "id {in}", for reading many rows with mostly consecutive IDs. A
	//	                     write must not use it, because a range also locks the next row
	//	{insert new} … {end} an insert that skips rows whose key exists
	//	{on conflict}        starts the assignments for an insert whose id exists
	//	{for update}         locks the rows that a query returns
	//	{latest}             makes a query see rows newer than its transaction
	//	{replicated}         a test that is always true, and makes the commit wait until the
	//	                     synchronous standby has all that the query saw
	//	{share bit}          1 shifted left by the share of the row's lane
	//	{lane is free}       no row in the lane of row o is held
	//	{by key}             after a table name: use the primary key
	//	{delete outbox}, {delete scheduled}, {delete inbox}
	//	                     a delete that locks only the rows whose keys it names
	words map[string]string

	// setUp runs before first use, outside any transaction.
	setUp []string
	// lockForWriting, if set, takes the database's only write lock.
	lockForWriting string
	// limitIdling opens a relay's transaction. It makes the database end the transaction
	// if the relay freezes, because its locks would block the relay that takes over.
	limitIdling []string
	// planByKey, if set, is limitIdling for a transaction that reads or changes
	// rows of the outbox.
	planByKey []string
	// planLoad is planByKey for a transaction whose commit must wait for the standby.
	planLoad []string

	// readCommitted, if set, hides uncommitted rows from the next transaction. A
	// session's default may show them.
	readCommitted string
	// selectAutocommit, if set, returns 0 if a statement does not commit by itself.
	selectAutocommit string
	// noAutocommit, if set, keeps the statements that follow the end of a
	// transaction from committing by themselves.
	noAutocommit Settings
	// After refuseCommit, if set, a commit fails and rolls back until allowCommit.
	refuseCommit, allowCommit string
	// A dialect has one of two ways to find that a transaction has ended.
	// missingSavepoint is the code for a savepoint that does not exist, and
	// selectIfTagged returns a row in the transaction in which a statement that ends in
	// setTag has changed one.
	missingSavepoint, setTag, selectIfTagged string

	// awaitStandby, if set, returns a row if commits wait for a standby, and then
	// waits for it. listStandbys returns a row for each one that is connected.
	awaitStandby, listStandbys string
	// selectOtherSchema, if set, returns the schema of the tables and that of the
	// connection, if they differ.
	selectOtherSchema string

	// lockMigration starts a migration's transaction, and lets one run at a time.
	lockMigration []string
	// versionTable creates the table that lists applied versions.
	versionTable string
	// migrations[i] leads to version i+1. A released one never changes, and each
	// statement is safe to repeat, because MySQL cannot roll it back.
	migrations [][]string

	// code returns the database's code in an error's tree, or "".
	code func(error) string
	// missingTable is the code for a table that does not exist.
	missingTable string
	// staleSnapshot is the code of a conflict that waiting cannot end.
	staleSnapshot string
	// conflicts and outages list codes. One that ends in * is a prefix.
	conflicts, outages []string
}

func (d *Dialect) fault(code string) idempotency.Fault {
	switch {
	case matches(d.conflicts, code):
		return idempotency.Conflict
	case matches(d.outages, code):
		return idempotency.Unavailable
	default:
		return idempotency.Failed
	}
}

func matches(patterns []string, code string) bool {
	for _, pattern := range patterns {
		if prefix, isPrefix := strings.CutSuffix(pattern, "*"); pattern == code || isPrefix && strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}
