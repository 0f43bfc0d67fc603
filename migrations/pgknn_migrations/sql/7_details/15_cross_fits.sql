-- A learned metric's cross-fits, which judge the rows that they were learned without. See features/cross_fits.py.

-- Each has its `unseen` rows, and the `id` of a stored metric or a null for euclidean. Empty for a role that may not read them.
CREATE OR REPLACE FUNCTION knn._cross_fits(description jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN coalesce((SELECT document -> 'cross_fits' FROM knn._metrics
                 WHERE dataset = (description ->> 'uuid')::uuid AND id = description #>> '{learned_metric,id}'), '[]');

-- SQL for whether a row is among those that a cross-fit was learned without.
CREATE OR REPLACE FUNCTION knn._unseen_sql(description jsonb, unseen jsonb) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN unseen ? 'fold'
               THEN format('abs(mod(knn._sample_hash(%s%s), %s)) = %s', knn._id_sql(id), CASE id ->> 'type' WHEN 'integer' THEN '::bigint' END,
                           (unseen -> 'folds')::int, (unseen -> 'fold')::int)
               ELSE knn._time_span_sql(description, unseen) END
        FROM knn._column_in_role(description, 'id') AS id);
