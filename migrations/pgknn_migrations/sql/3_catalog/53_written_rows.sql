-- The written rows in the same round trip as the changes, for a client that catches up without a transaction.

-- knn._changes, and what `rows_query` gives for the ids as $1, from the same snapshot and with the caller's rights. That is
-- null if there are more than `most` ids, or if anything else has changed since the reply that had `last_version`.
CREATE OR REPLACE FUNCTION knn._changes_with_rows(name text, last_snapshot text, last_version text, rows_query text, most int,
    OUT version text, OUT snapshot text, OUT reload boolean, OUT ids text[], OUT secured boolean, OUT edited boolean,
    OUT refit boolean, OUT written bytea[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    changes record := knn._changes(name, last_snapshot);
BEGIN
    version := changes.version;
    snapshot := changes.snapshot;
    reload := changes.reload;
    ids := changes.ids;
    secured := changes.secured;
    edited := changes.edited;
    refit := changes.refit;
    IF cardinality(ids) <= most AND version = last_version THEN
        BEGIN
            EXECUTE rows_query INTO written USING ids;
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR data_exception THEN
            NULL;  -- the table was altered a moment ago, which the client's transaction will see
        END;
    END IF;
END $$;
