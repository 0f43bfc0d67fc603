-- A dataset whose settings ask for a learned metric that it does not have.

CREATE OR REPLACE FUNCTION knn._awaits_metric(description jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN description #>> '{settings,metric}' = 'learned' AND NOT description ? 'learned_metric' AND NOT description -> 'options' ? 'pending';

CREATE OR REPLACE FUNCTION knn._learning_note(description jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN knn._awaits_metric(description)
            THEN 'The metric is yet to be learned, so searches in SQL are euclidean. knn.jobs has the job that learns it.' END;

-- Raises that note as a notice, once in a transaction.
CREATE OR REPLACE FUNCTION knn._note_unlearned(description jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF current_setting('pgknn.unlearned', true) IS DISTINCT FROM description ->> 'uuid' THEN
        PERFORM set_config('pgknn.unlearned', description ->> 'uuid', true);
        RAISE NOTICE 'Dataset "%": %', description ->> 'name', knn._learning_note(description);
    END IF;
END $$;

-- Refuses a dataset that no metric can be learned for.
CREATE OR REPLACE FUNCTION knn._check_learnable(description jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    rows int;
BEGIN
    IF description -> 'options' ? 'pending' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has no rows yet to learn a metric from.', dataset), HINT = 'Add some with upsert.';
    ELSIF description ->> 'target' IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('A metric is learned from a target, and dataset "%s" has none.', dataset),
            HINT = 'Create it with a target, or choose another metric, such as ''euclidean''.';
    END IF;
    EXECUTE format('SELECT count(*) FROM (SELECT FROM %s r WHERE %s LIMIT @min_learning_rows@) found',
                   knn._measurable_rows(description, knn._table_of(description)), knn._has_target(description)) INTO rows;
    IF rows < @min_learning_rows@ THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has too few rows to learn a metric from: it takes at least @min_learning_rows@ rows with a target, '
                             'and has %s.', dataset, rows),
            HINT = 'Add rows, or choose another metric, such as ''euclidean''.';
    END IF;
END $$;
