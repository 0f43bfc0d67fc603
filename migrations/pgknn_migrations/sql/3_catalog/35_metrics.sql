-- Storing learned metrics, and which one a dataset uses.
--
-- The description's `learned_metric` has the `id` of a row of knn._metrics, that row's `shape`, `dims` and `adjusts`, and its
-- `features` under their present names. With the setting metric = 'learned' and no such key, the metric has yet to be learned.

-- The numbers of these columns in an attached table, which a rename leaves alone.
CREATE OR REPLACE FUNCTION knn._column_numbers(description jsonb, names text[]) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN to_jsonb(ARRAY(SELECT knn._named_column(description, name) -> 'number' FROM unnest(names) name));

-- Checks and stores a metric for the description's features, and returns its id. Nothing uses it until knn._configure is
-- given that as `learned_metric`, so do that in the same transaction, or name it in the `apply` of the job that is running.
CREATE OR REPLACE FUNCTION knn._store_metric(description jsonb, document jsonb) RETURNS text LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(description ->> 'name');
    columns jsonb[] := ARRAY(SELECT knn._feature_columns(description));
    metric knn._metrics;
BEGIN
    PERFORM knn._require_all_rows(ds, 'so it cannot learn a metric');
    IF ds.uuid <> (description ->> 'uuid')::uuid THEN
        PERFORM knn._raise_replaced(ds.name);
    END IF;
    metric.map := knn._compiled_metric(ds.name, columns, document);
    IF document -> 'adjusts' = 'true' AND ds.description ->> 'task' <> 'regression' THEN
        PERFORM knn._raise_bad_metric(ds.name, 'only a regression is adjusted');
    END IF;
    metric.dataset := ds.uuid;
    metric.features := knn._column_names(to_jsonb(columns));
    metric.numbers := knn._column_numbers(description, metric.features);
    metric.shape := knn._metric_shape(description, metric.features);
    metric.document := document;
    metric.id := left(encode(sha256(textsend(concat(metric.features, metric.numbers, metric.shape, document))), 'hex'), 32);
    INSERT INTO knn._metrics SELECT metric.* ON CONFLICT DO NOTHING;
    RETURN metric.id;
END $$;

-- The description with the stored metric of this id. One that a tune has kept may be from before a column was renamed.
CREATE OR REPLACE FUNCTION knn._with_metric(description jsonb, dataset_id uuid, metric_id text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    metric record;
    present text[] := knn._column_names(to_jsonb(ARRAY(SELECT knn._feature_columns(description))));
BEGIN
    IF metric_id IS NULL THEN
        RETURN description - 'learned_metric';
    END IF;
    SELECT features, numbers, shape, document -> 'dims' AS dims, document -> 'adjusts' AS adjusts INTO metric
    FROM knn._metrics WHERE dataset = dataset_id AND id = metric_id;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" has no learned metric %L.', description ->> 'name', left(metric_id, 40)),
            HINT = 'Leave learned_metric out, and one is learned.';
    ELSIF description ? 'attached' AND NOT present @> metric.features AND knn._column_numbers(description, present) = metric.numbers THEN
        metric.features := present;
    END IF;
    RETURN description || jsonb_build_object('learned_metric', jsonb_build_object(
        'id', metric_id, 'features', metric.features, 'shape', metric.shape::text, 'dims', metric.dims, 'adjusts', metric.adjusts));
END $$;

-- The description without a metric that its settings do not ask for, or that was learned for other features.
CREATE OR REPLACE FUNCTION knn._without_unfit_metric(description jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    features text[] := knn._names(description #> '{learned_metric,features}');
BEGIN
    IF features IS NULL OR description #>> '{settings,metric}' = 'learned' AND to_jsonb(features) @> (description -> 'features')
                           AND knn._metric_shape(description, features)::text = description #>> '{learned_metric,shape}' THEN
        RETURN description;
    END IF;
    RETURN description - 'learned_metric';
END $$;

-- Deletes the metrics that neither the settings nor a tune's apply or restore name, and that are no cross-fits of those. A running
-- tune may not have named its own yet.
CREATE OR REPLACE FUNCTION knn._drop_unused_metrics(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH named AS MATERIALIZED (
        SELECT m.id, m.document FROM knn._metrics m WHERE m.dataset = ds.uuid AND (
            m.id = ds.description #>> '{learned_metric,id}'
            OR EXISTS (SELECT FROM knn._jobs j WHERE j.dataset = ds.uuid AND j.kind = 'tune'
                           AND (j.status = 'running' OR m.id IN (j.result #>> '{apply,learned_metric}', j.replaced ->> 'learned_metric')))))
    DELETE FROM knn._metrics m WHERE m.dataset = ds.uuid AND m.id NOT IN (
        SELECT id FROM named UNION ALL
        SELECT each #>> '{}' FROM named, jsonb_path_query(document, '$.cross_fits[*].id ? (@ != null)') each);
END $$;
