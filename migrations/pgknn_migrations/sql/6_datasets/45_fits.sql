-- Storing fits. None waits for another: whichever is stored last is in force, and readers tell if it has missed too much.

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

-- What writers must know of a fit.
CREATE OR REPLACE FUNCTION knn._writer_fit(fit knn._fits) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('small', fit.small, 'labelled', fit.labelled, 'constants', CASE WHEN fit.small THEN '{}' ELSE fit.constants END);

-- Stores `fit` as the current one, and deletes the older ones. Older snapshots still see theirs.
CREATE OR REPLACE FUNCTION knn._record_fit(ds knn._datasets, fit knn._fits) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was jsonb := knn._writer_fit(knn._current_fit(ds.uuid));
BEGIN
    INSERT INTO knn._fits (dataset, fit_epoch, rows, total, small, labelled, statistics, constants, counted)
    VALUES (ds.uuid, ds.fit_epoch, fit.rows, fit.total, fit.small, fit.labelled, fit.statistics, knn._constant_axes(fit.statistics),
            coalesce(fit.counted, knn._write_totals(ds.uuid), '(0,0,0,0,0)'))
    RETURNING * INTO fit;
    PERFORM knn._replan_writes(ds) WHERE knn._writer_fit(fit) <> was;
    BEGIN
        DELETE FROM knn._fits WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM knn._fits WHERE dataset = ds.uuid AND (fit_epoch, id) < (ds.fit_epoch, fit.id) FOR UPDATE SKIP LOCKED));
    EXCEPTION WHEN serialization_failure THEN
        NULL;  -- under REPEATABLE READ, another writer has deleted them already
    END;
END $$;

CREATE OR REPLACE FUNCTION knn._refit(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knn._record_fit(ds, knn._compute_fit(ds.description, knn._qualified_name(ds.relation), dataset_id => ds.uuid));
END $$;

-- Whether the fit is out of date, or has no shares of missing values since release 0.1 took it.
CREATE OR REPLACE FUNCTION knn._is_refit_due(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN knn._is_fit_outdated(ds.uuid) OR knn._lacking_shares(ds.description, (knn._current_fit(ds.uuid)).statistics) <> '{}';
END $$;

-- Stores a new fit if one is due, the caller owns the dataset and sees all its rows, and no other transaction
-- is at it. `described` is what knn._describe gave the caller, if it did, whose statistics are then not taken again.
CREATE OR REPLACE FUNCTION knn._refit_if_outdated(dataset_id uuid, described jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets;
    current jsonb;
    fit knn._fits;
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RETURN;
    END IF;
    SELECT * INTO ds FROM knn._datasets WHERE uuid = dataset_id AND NOT row_security_active(relation);
    IF NOT FOUND OR NOT knn._is_refit_due(ds) THEN
        RETURN;
    ELSIF NOT pg_try_advisory_xact_lock(hashtextextended('pgknn refit ' || dataset_id, 0)) THEN
        RETURN;
    END IF;
    current := knn._current_description(ds.description, ds.relation);
    IF current ? 'problems' THEN  -- an attached table has other columns now, and the fit goes by their names
        ds := knn._lock_dataset(ds.name);
        PERFORM knn._update_catalog(ds, ds, stale => knn._names(ds.description -> 'features'));
        RETURN;
    END IF;
    IF NOT knn._is_fit_outdated(dataset_id) THEN  -- its other statistics stay, and so do the distances
        fit := knn._current_fit(dataset_id);
        fit.statistics := knn._with_missing_shares(current, fit.statistics, knn._qualified_name(ds.relation));
        PERFORM knn._record_fit(ds, fit);
    ELSIF described -> 'fit' ? 'counted' AND (described ->> 'revision')::bigint >> 32 = ds.revision THEN
        PERFORM knn._record_fit(ds, jsonb_populate_record(NULL::knn._fits, described -> 'fit'));
    ELSE
        PERFORM knn._refit(ds);
    END IF;
    PERFORM knn._queue_index_if_needed(ds.name, by_write => true);
END $$;
