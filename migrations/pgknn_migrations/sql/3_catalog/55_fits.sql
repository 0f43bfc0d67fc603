-- Fits: the statistics of a dataset's rows at one time. Taking one, and telling from the log when it no longer holds.

-- Below this size, every write that could change the statistics outdates the fit.
CREATE OR REPLACE FUNCTION knn._is_small(rows bigint) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN rows < 1000;

CREATE OR REPLACE FUNCTION knn._current_fit(dataset_id uuid) RETURNS knn._fits LANGUAGE plpgsql STABLE AS $$
DECLARE
    fit knn._fits;
BEGIN
    SELECT * INTO fit FROM knn._fits
    WHERE dataset = dataset_id AND fit_epoch = (SELECT fit_epoch FROM knn._datasets WHERE uuid = dataset_id) ORDER BY id DESC LIMIT 1;
    RETURN fit;
END $$;

-- Computes a fit of the rows in `source`, without storing it. It reuses the statistics in `known`. Being stable, it counts just
-- the writes whose rows it sees. Rows that nobody else can write to yet need no `dataset_id`.
CREATE OR REPLACE FUNCTION knn._compute_fit(description jsonb, source text, known jsonb DEFAULT '{}', counts jsonb DEFAULT NULL,
                                            dataset_id uuid DEFAULT NULL)
RETURNS knn._fits LANGUAGE plpgsql STABLE AS $$
DECLARE
    fit knn._fits;
BEGIN
    SELECT statistics, rows, total, labelled, knn._is_small(total), knn._write_totals(dataset_id)
    INTO fit.statistics, fit.rows, fit.total, fit.labelled, fit.small, fit.counted
    FROM knn._statistics_of(description, description #>> '{settings,scaling}', source, known, counts);
    RETURN fit;
END $$;

-- How many more rows, up to 100, can surely be written before the stored statistics no longer hold. It is -1 once they do not.
-- That a table has been written to is public in pg_stat_user_tables.
CREATE OR REPLACE FUNCTION knn._fit_headroom(dataset_id uuid) RETURNS int
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now knn._write_counts := knn._write_totals(dataset_id);
    fit record;
    changed bigint;
    total bigint;
BEGIN
    SELECT (f.counted).*, f.rows, f.small, f.total, f.constants <> '{}' AS has_constants INTO fit
    FROM knn._fits f WHERE f.dataset = dataset_id ORDER BY f.fit_epoch DESC, f.id DESC LIMIT 1;
    changed := now.changed - fit.changed;
    total := fit.total + (now.added - fit.added) - (now.removed - fit.removed);
    RETURN CASE
        WHEN changed > 0 AND (fit.small OR changed > fit.rows OR fit.has_constants AND now.varied > fit.varied OR knn._is_small(total)) THEN -1
        WHEN NOT (fit.small OR changed + 100 > fit.rows OR fit.has_constants OR knn._is_small(total - 100)) THEN 100
        ELSE 0 END;
END $$;

-- Whether the stored statistics no longer hold, so that readers must take them from the rows.
CREATE OR REPLACE FUNCTION knn._is_fit_outdated(dataset_id uuid) RETURNS boolean LANGUAGE sql STABLE
RETURN knn._fit_headroom(dataset_id) < 0;

-- The `fit` of a description, in place of a stored one that is out of date. An owner can store it as it is. A dataset that needs
-- no statistics keeps the old one, since nothing but estimates depend on its count.
CREATE OR REPLACE FUNCTION knn._unstored_fit(seen knn._readable) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF knn._needed_statistics(seen.description, seen.description #>> '{settings,scaling}') = '{}' AND knn._lacking_shares(seen.description, '{}') = '{}' THEN
        RETURN '{"outdated": true}';
    END IF;
    RETURN knn._without_nulls(to_jsonb(knn._compute_fit(seen.description, knn._qualified_name(seen.relation), dataset_id => seen.uuid)))
        || '{"outdated": true}';
END $$;
