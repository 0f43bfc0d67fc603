-- knn.tune, in which each setting takes one value or several.

CREATE OR REPLACE FUNCTION knn._sole_candidate(number anyelement) RETURNS knn._candidate[]
LANGUAGE sql IMMUTABLE AS 'SELECT ARRAY[number::pg_catalog.float8]';

-- A word, or an array literal of words.
CREATE OR REPLACE FUNCTION knn._text_candidates(given text) RETURNS text[] LANGUAGE sql STABLE STRICT
RETURN CASE WHEN given ~ E'^\\s*\\{' THEN given::text[] ELSE ARRAY[given] END;

-- A word, a JSON value or a JSON list, as a list.
CREATE OR REPLACE FUNCTION knn._json_candidates(given text) RETURNS jsonb LANGUAGE sql STABLE STRICT
RETURN jsonb_path_query_array(
    CASE WHEN given ~ E'^\\w+$' AND given <> 'null' THEN to_jsonb(given) ELSE given::jsonb END, 'lax $[*]');

-- A null leaves an axis out.
CREATE OR REPLACE FUNCTION knn.tune(
    dataset text, k knn._candidate[] DEFAULT NULL, weights text DEFAULT NULL, metric text DEFAULT NULL,
    p knn._candidate[] DEFAULT NULL, scaling text DEFAULT NULL, ties text DEFAULT NULL,
    class_weight text DEFAULT NULL, feature_weights text DEFAULT NULL,
    cv anycompatible DEFAULT NULL::unknown, seed bigint DEFAULT NULL, scoring text DEFAULT NULL,
    "select" text DEFAULT NULL, groups text DEFAULT NULL, order_by text DEFAULT NULL, folds text DEFAULT NULL,
    sample int DEFAULT NULL, filter jsonb DEFAULT NULL, gap text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns text[] := knn._column_names((knn._require_owner(dataset)).description -> 'columns');
BEGIN
    -- The job checks the rest, but a typo should not wait for a worker.
    PERFORM knn._checked_k(dataset, to_jsonb(each)) FROM unnest(k) each;
    PERFORM knn._require_known(dataset, setting, knn._text_candidates(given), knn._setting_choices(setting))
    FROM (VALUES ('weights', weights), ('metric', metric), ('scaling', scaling), ('ties', ties)) axis (setting, given);
    PERFORM knn._require_known(dataset, 'column for ' || splitter || ':', ARRAY[given], columns)
    FROM (VALUES ('groups', groups), ('order_by', order_by), ('folds', folds)) split (splitter, given)
    WHERE lower(given) NOT IN (SELECT lower(name) FROM unnest(columns) name);
    PERFORM knn._where(knn._describe(dataset), filter) WHERE filter IS NOT NULL;
    RETURN knn._queue(dataset, 'tune', (
        SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(jsonb_build_object(
            'k', k, 'p', p, 'weights', knn._text_candidates(weights), 'metric', knn._text_candidates(metric),
            'scaling', knn._text_candidates(scaling), 'ties', knn._text_candidates(ties),
            'class_weight', knn._json_candidates(class_weight),
            'feature_weights', knn._json_candidates(feature_weights),
            'cv', CASE WHEN cv::text ~ E'^\\d*\\.?\\d+$' THEN to_jsonb(cv::text::numeric) ELSE to_jsonb(cv::text) END,
            'seed', seed, 'scoring', scoring, 'select', "select",
            'groups', groups, 'order_by', order_by, 'folds', folds, 'sample', sample, 'where', filter, 'gap', gap
        )) WHERE value <> 'null'
    ));
END $$;

-- For a call that gives any setting as text[] or jsonb. Its dataset is varchar so that, when both fit, Postgres
-- prefers the one above.
CREATE OR REPLACE FUNCTION knn.tune(
    dataset varchar, k knn._candidate[] DEFAULT NULL, weights text[] DEFAULT NULL, metric text[] DEFAULT NULL,
    p knn._candidate[] DEFAULT NULL, scaling text[] DEFAULT NULL, ties text[] DEFAULT NULL,
    class_weight jsonb DEFAULT NULL, feature_weights jsonb DEFAULT NULL,
    cv anycompatible DEFAULT NULL::unknown, seed bigint DEFAULT NULL, scoring text DEFAULT NULL,
    "select" text DEFAULT NULL, groups text DEFAULT NULL, order_by text DEFAULT NULL, folds text DEFAULT NULL,
    sample int DEFAULT NULL, filter jsonb DEFAULT NULL, gap text DEFAULT NULL
) RETURNS bigint LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT knn.tune(dataset::text, k, weights::text, metric::text, p, scaling::text, ties::text, class_weight::text,
        feature_weights::text, cv, seed, scoring, "select", groups, order_by, folds, sample, filter, gap)
$$;

COMMENT ON FUNCTION knn.tune(text, knn._candidate[], text, text, knn._candidate[], text, text, text, text,
    anycompatible, bigint, text, text, text, text, text, int, jsonb, text) IS
'Queues a search for the best settings and returns the job''s id. Each setting takes one value or an array of them (class_weight and feature_weights: a JSON list); cv is a number of folds, a hold-out share or ''loo''. filter picks both the rows judged and their neighbours. gap is a number of distinct times or a duration, such as ''7 days''. Read knn.jobs and knn.trials, then call knn.apply.';
COMMENT ON FUNCTION knn.tune(varchar, knn._candidate[], text[], text[], knn._candidate[], text[], text[], jsonb, jsonb,
    anycompatible, bigint, text, text, text, text, text, int, jsonb, text) IS
'The same, with settings as text[] and jsonb.';
