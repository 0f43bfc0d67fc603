-- Writers only append to the log, and readers tell from its counts whether a fit is out of date.

-- Counts of written rows. They only ever grow, so two readings tell what was written in between, even across a restore.
CREATE TYPE knn._write_counts AS (
    added bigint,    -- rows inserted, or given other features
    removed bigint,  -- rows deleted, or given other features
    changed bigint,  -- rows that count toward a refit
    varied bigint,   -- statements that may have made a constant axis vary
    written bigint   -- rows of the statements that changed anything that a search reads
);

ALTER TYPE knn._write ADD ATTRIBUTE is_searched boolean, ADD ATTRIBUTE partition text;

-- What counted toward the next refit goes on counting.
UPDATE knn._log l SET changed = 0
WHERE changed > 0 AND (number <= (SELECT max(counted_from) FROM knn._fits f WHERE f.dataset = l.dataset)
                       OR number < (SELECT max(number) FROM knn._log s WHERE s.dataset = l.dataset AND s.summed));

DROP VIEW IF EXISTS knn._readable_log;

-- A foreign key would lock the dataset's row in every write, and each index would slow it down.
DROP INDEX knn._log_dataset_xid_idx;
ALTER TABLE knn._log
    DROP CONSTRAINT _log_dataset_fkey, DROP CONSTRAINT _log_pkey, DROP summed, ALTER written TYPE bigint,
    ADD added bigint NOT NULL DEFAULT 0, ADD removed bigint NOT NULL DEFAULT 0, ADD varied bigint NOT NULL DEFAULT 0,
    ADD is_searched boolean NOT NULL DEFAULT true,  -- false for an UPDATE that changed only columns that no search reads
    ADD partition text COLLATE "C",                 -- the key, if the rows were and are all in one partition
    ADD PRIMARY KEY (dataset, is_searched, xid, number);

CREATE FUNCTION knn._owns_write_function(dataset_id uuid) RETURNS boolean RETURN false;
CREATE FUNCTION knn._owns_dataset(dataset_id uuid) RETURNS boolean RETURN false;
DROP POLICY owners ON knn._log;
CREATE POLICY writers ON knn._log FOR INSERT WITH CHECK (knn._owns_write_function(dataset) OR knn._owns_dataset(dataset));
CREATE POLICY owners ON knn._log FOR SELECT USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
CREATE POLICY owners_change ON knn._log FOR UPDATE USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
REVOKE DELETE ON knn._log FROM PUBLIC;  -- knn._prune_log and knn._delete_log run as the schema's owner

-- The log's totals at one moment, so that a reader need only add the later entries.
CREATE TABLE knn._log_checkpoints (
    dataset uuid,
    horizon xid8,                       -- the oldest transaction that was still running
    number bigint,
    server_start timestamptz NOT NULL,  -- transaction ids mean nothing on another server
    totals knn._write_counts NOT NULL,
    -- The ranges of entries that it lacks: after (xid, number), up to and including another xid.
    after_xids xid8[] NOT NULL,
    after_numbers bigint[] NOT NULL,
    last_xids xid8[] NOT NULL,
    oldest xid8[] NOT NULL,             -- no searched entry is older than the first, and no other one than the second
    PRIMARY KEY (dataset, horizon, number)
);

DROP TRIGGER settle ON knn._fits;
ALTER TABLE knn._fits
    DROP counted_from, DROP xid, DROP snapshot,
    ADD total bigint,                                              -- rows that could be measured, with a target or not
    ADD counted knn._write_counts NOT NULL DEFAULT '(0,0,0,0,0)';  -- the log's totals when it was taken
UPDATE knn._fits SET total = CASE WHEN small THEN rows ELSE greatest(rows, 1000) END;
ALTER TABLE knn._fits ALTER total SET NOT NULL, ALTER counted DROP DEFAULT;

CREATE FUNCTION knn._follow_catalog() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE FUNCTION knn._delete_log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER follow_catalog AFTER UPDATE ON knn._datasets FOR EACH ROW EXECUTE FUNCTION knn._follow_catalog();
CREATE TRIGGER delete_log AFTER DELETE ON knn._datasets FOR EACH ROW EXECUTE FUNCTION knn._delete_log();

-- The owner of knn_data may drop any function in it.
DO $$
DECLARE
    settle regprocedure;
BEGIN
    FOR settle IN SELECT oid FROM pg_proc WHERE pronamespace = 'knn_data'::regnamespace AND starts_with(proname, '_knn_settle_') LOOP
        EXECUTE format('DROP FUNCTION %s', settle);
    END LOOP;
END $$;
DROP FUNCTION IF EXISTS knn._settle_on_commit, knn._settle, knn._changed_rows, knn._log_write, knn._write_triggers,
    knn._in_subscription, knn._generate_ids_after(knn._datasets, bigint);

-- An index's drift is now told from the log too.
ALTER TABLE knn._indexes ADD drift_mark bigint NOT NULL DEFAULT 0;  -- knn._total_drift when it was declared
GRANT INSERT (drift_mark) ON knn._indexes TO PUBLIC;
UPDATE knn._indexes i SET drift_mark = -coalesce((SELECT sum(amount) FROM knn._wear WHERE index = i.id), 0);
DROP TABLE knn._wear;
