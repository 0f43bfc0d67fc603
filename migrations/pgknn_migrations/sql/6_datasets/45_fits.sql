-- Fits: the statistics of a dataset's rows at one time. Computing and storing one, also among concurrent writers.

-- Below this size, every write refits.
CREATE OR REPLACE FUNCTION knn._is_small(rows bigint) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN rows < 1000;

-- {feature: {axis: value}} for the axes that do not vary. The value is null where all is missing.
CREATE OR REPLACE FUNCTION knn._constant_axes(statistics jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(feature, axes), '{}') FROM jsonb_each(statistics) given (feature, summary), LATERAL (
            SELECT jsonb_object_agg(axis, low) AS axes
            FROM ROWS FROM (jsonb_array_elements('[]' || (summary -> 'min')), jsonb_array_elements('[]' || (summary -> 'max')))
                WITH ORDINALITY bounds (low, high, axis)
            WHERE knn._varies((low #>> '{}')::float8, (high #>> '{}')::float8) IS NOT TRUE
        ) constant
        WHERE axes IS NOT NULL);
END $$;

-- Computes a fit of the rows in `source`, without storing it. It reuses the statistics in `known`.
CREATE OR REPLACE FUNCTION knn._compute_fit(description jsonb, source text, known jsonb DEFAULT '{}', counts jsonb DEFAULT NULL)
RETURNS knn._fits LANGUAGE plpgsql AS $$
DECLARE
    fit knn._fits;
    total bigint;
BEGIN
    fit.counted_from := nextval('knn._clock');
    SELECT statistics, rows, seen.total, labelled, pg_current_snapshot()
    INTO fit.statistics, fit.rows, total, fit.labelled, fit.snapshot
    FROM knn._statistics_of(description, description #>> '{settings,scaling}', source, known, counts) seen;
    fit.small := knn._is_small(total);
    RETURN fit;
END $$;

CREATE OR REPLACE FUNCTION knn._current_fit(dataset_id uuid) RETURNS knn._fits LANGUAGE plpgsql STABLE AS $$
DECLARE
    fit knn._fits;
BEGIN
    SELECT * INTO fit FROM knn._fits
    WHERE dataset = dataset_id AND fit_epoch = (SELECT fit_epoch FROM knn._datasets WHERE uuid = dataset_id) ORDER BY id DESC LIMIT 1;
    RETURN fit;
END $$;

-- Stores `fit` as the current one, and deletes the older ones. Older snapshots still see theirs.
CREATE OR REPLACE FUNCTION knn._record_fit(ds knn._datasets, fit knn._fits) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO knn._fits (dataset, fit_epoch, rows, small, labelled, statistics, constants, counted_from, snapshot)
    VALUES (ds.uuid, ds.fit_epoch, fit.rows, fit.small, fit.labelled, fit.statistics, knn._constant_axes(fit.statistics),
            fit.counted_from, fit.snapshot)
    RETURNING id INTO fit.id;
    BEGIN
        DELETE FROM knn._fits WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM knn._fits WHERE dataset = ds.uuid AND (fit_epoch, id) < (ds.fit_epoch, fit.id) FOR UPDATE SKIP LOCKED));
    EXCEPTION WHEN serialization_failure THEN
        NULL;  -- under REPEATABLE READ, another writer has deleted them already
    END;
END $$;

-- Refits within the writer's transaction. Unless `is_final`, the fit is checked again on commit. Under FORCE ROW LEVEL
-- SECURITY the owner may not see every row, and stores an empty fit: readers then compute the statistics themselves.
CREATE OR REPLACE FUNCTION knn._refit(ds knn._datasets, is_final boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    fit knn._fits;
BEGIN
    IF row_security_active(ds.relation) THEN
        SELECT true, false, '{}', 0 INTO fit.small, fit.labelled, fit.statistics, fit.counted_from;
        PERFORM knn._record_fit(ds, fit);
    ELSE
        fit := knn._compute_fit(ds.description, knn._qualified_name(ds.relation));
        fit.snapshot := CASE WHEN NOT is_final THEN fit.snapshot END;
        PERFORM knn._record_fit(ds, fit);
        PERFORM knn._queue_index_if_needed(ds.name, by_write => true);
    END IF;
END $$;

-- True for only the first of the concurrent writers that find a large dataset's fit outdated for the same reason. `varied`
-- names the constant features that this writer's rows made vary.
CREATE OR REPLACE FUNCTION knn._claim_refit(fit knn._fits, varied text[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    latest knn._fits;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended(concat('pgknn refit ', fit.id, varied), 0)) THEN
        RETURN false;
    END IF;
    -- Under REPEATABLE READ this raises if another writer has replaced the fit.
    PERFORM FROM knn._fits f WHERE (f.dataset, f.fit_epoch, f.id) = (fit.dataset, fit.fit_epoch, fit.id) FOR KEY SHARE SKIP LOCKED;
    latest := knn._current_fit(fit.dataset);
    RETURN latest.id = fit.id OR latest.small OR latest.constants ?| varied;
EXCEPTION WHEN serialization_failure THEN
    RETURN fit.small OR varied <> '{}';
END $$;

-- Runs on commit. Concurrent transactions that refit each miss the other's rows, so they commit in turn and the later one
-- refits again. The wait ends before deadlock_timeout, so no write fails because of a fit. The SET clause undoes the
-- timeout on return.
CREATE OR REPLACE FUNCTION knn._refit_if_overtaken(dataset_id uuid) RETURNS void LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    ours knn._fits;
    ds knn._datasets;
BEGIN
    SELECT * INTO ours FROM knn._fits
    WHERE dataset = dataset_id AND xid = pg_current_xact_id_if_assigned() ORDER BY fit_epoch DESC, id DESC LIMIT 1;
    IF ours.snapshot IS NULL THEN
        RETURN;
    END IF;
    PERFORM set_config('lock_timeout', ceil(date_part('epoch', current_setting('deadlock_timeout')::interval) * 500)::text, true);
    PERFORM pg_advisory_xact_lock(hashtextextended('pgknn fit ' || dataset_id, 0));
    SELECT * INTO ds FROM knn._datasets WHERE uuid = dataset_id;
    IF EXISTS (
        SELECT FROM knn._fits WHERE dataset = dataset_id AND xid <> ours.xid
            AND ((fit_epoch, id) > (ours.fit_epoch, ours.id) OR knn._committed_between(xid, ours.snapshot, pg_current_snapshot()))
    ) OR (ours.small AND EXISTS (
        SELECT FROM knn._log WHERE dataset = dataset_id AND xid >= pg_snapshot_xmin(ours.snapshot) AND xid <> ours.xid
            AND changed > 0 AND knn._committed_between(xid, ours.snapshot, pg_current_snapshot())
    )) THEN
        PERFORM knn._refit(knn._written_dataset(ds.relation), is_final => true);
    END IF;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    NULL;  -- the next write refits
END $$;

-- The deferred trigger on knn._fits. It calls knn._refit_if_overtaken as the dataset's owner, through the dataset's own function.
CREATE OR REPLACE FUNCTION knn._check_fit_on_commit() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    settle text := knn._dataset_function('settle', NEW.dataset);
BEGIN
    -- Other isolation levels see no more now than they did. The dataset may have been dropped since.
    IF current_setting('transaction_isolation') = 'read committed' AND to_regprocedure(settle) IS NOT NULL THEN
        EXECUTE 'SELECT ' || settle;
    END IF;
    RETURN NULL;
END $$;
