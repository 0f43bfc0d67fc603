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

-- Those that judge the rows from time `start` on: one that saw none so late, or else one a fold. A lone null if there are none.
CREATE OR REPLACE FUNCTION knn._cross_fits_for_span(plan knn._search_plan, time_columns jsonb, start float8) RETURNS jsonb[] LANGUAGE sql STABLE
RETURN (SELECT coalesce(array_agg(fit) FILTER (WHERE fit #> '{unseen,columns}' = time_columns AND (fit #>> '{unseen,from}')::float8 <= start),
                        array_agg(fit) FILTER (WHERE fit -> 'unseen' ? 'fold'), '{NULL}')
        FROM jsonb_array_elements(CASE WHEN (plan.space).metric = 'learned' THEN knn._cross_fits(plan.description) END) AS fit);

-- The plan with a cross-fit in place of its metric.
CREATE OR REPLACE FUNCTION knn._judging_by(plan knn._search_plan, cross_fit jsonb) RETURNS knn._search_plan LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options := plan.options;
    named jsonb;
BEGIN
    -- The features are the metric's own, under their present names.
    SELECT (plan.description -> 'learned_metric') || jsonb_build_object('id', id, 'dims', document -> 'dims') INTO named
    FROM knn._metrics WHERE dataset = (plan.description ->> 'uuid')::uuid AND id = cross_fit ->> 'id';
    plan.space := knn._space_of(coalesce(jsonb_set(plan.description, '{learned_metric}', named), plan.description - 'learned_metric'));
    options.encoding := NULL;
    options.tail := NULL;
    options.is_stored := false;
    plan.options := options;
    plan.index := NULL;
    RETURN plan;
END $$;

-- SQL for each point's `place` among $1, whose rows' ids are $2, and the learned `vectors` of the $3 other rows that are nearest it, by id.
-- Where no vectors are stored, this maps every row once, and a scan would do so for each point.
CREATE OR REPLACE FUNCTION knn._shortlists_sql(plan knn._search_plan) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := plan.space;
BEGIN
    RETURN format($query$
        WITH mapped AS MATERIALIZED (
            SELECT %1$s::text COLLATE "C" AS id, %2$s AS partition_key, %3$s AS axes FROM %4$s WHERE %5$s),
        placed AS MATERIALIZED (SELECT id, partition_key, axes[:%6$s]::@vector@.vector AS vector, axes FROM mapped)
        SELECT place, (
            SELECT coalesce(jsonb_object_agg(id, axes::text), '{}') FROM (
                SELECT id, axes FROM placed WHERE id <> $2[place] AND partition_key IS NOT DISTINCT FROM ($1[place]).partition_key
                ORDER BY @vector@.l2_distance(vector, asked) FETCH FIRST $3 ROWS WITH TIES) AS nearest) AS vectors
        FROM generate_subscripts($1, 1) AS place,
            LATERAL (SELECT ((knn._placed_point($4, $1[place])).numbers)[:%6$s]::@vector@.vector OFFSET 0) AS _ (asked)
        $query$, knn._id_sql(space.id), knn._partition_key_sql(space.partition_column), knn._learned_vector_sql(space, NULL, NULL),
        space.relation, (plan.options).predicate, space.learned -> 'dims');
END $$;

-- The raw scores of stored rows, which have these points, each left out of its own search.
CREATE OR REPLACE FUNCTION knn._left_out_scores(plan knn._search_plan, ids text[], points knn._point[]) RETURNS knn._raw_scores[]
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    space knn._space := plan.space;
    options knn._search_options;
    own knn._search_plan := plan;
    short knn._search_plan := plan;
    listed record;
    raw knn._raw_scores;
    raws knn._raw_scores[] := '{}';
BEGIN
    IF space.metric <> 'learned' OR (plan.options).tail IS NOT NULL OR (plan.options).private_fit IS NOT NULL THEN
        FOR place IN 1 .. cardinality(ids) LOOP
            own.options := knn._leaving_out(space, plan.options, ids[place]);
            raws[place] := knn._raw_scores_of(own, points[place], k => 0);
        END LOOP;
        RETURN raws;
    END IF;
    -- A few rows to spare, since the shortlist goes by float32.
    FOR listed IN EXECUTE knn._shortlists_sql(plan)
    USING points, ids, CASE WHEN space.target IS NULL THEN 0 ELSE greatest((plan.options).k, @set_neighbors@, @spread_neighbors@) END + 10, space LOOP
        space.learned := space.learned || jsonb_build_object('vectors', listed.vectors);
        options := plan.options;
        options.predicate := knn._id_test(space.relation::regclass, space.id, quote_literal(ARRAY(SELECT jsonb_object_keys(listed.vectors))));
        options.has_filter := true;
        short.space := space;
        short.options := options;
        raw := knn._raw_scores_of(short, points[listed.place], k => 0);
        IF raw.unseen <> '{}' THEN  -- perhaps only in the shortlist
            own.options := knn._leaving_out(space, plan.options, ids[listed.place]);
            raw.unseen := knn._unseen_features(own, points[listed.place]);
        END IF;
        raws[listed.place] := raw;
    END LOOP;
    RETURN raws;
END $$;

-- The same by a cross-fit, if one is given. Its distances have a scale of their own, so the nearest is the plan's.
CREATE OR REPLACE FUNCTION knn._cross_fitted_scores(plan knn._search_plan, cross_fit jsonb, ids text[], points knn._point[])
RETURNS knn._raw_scores[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := plan.space;
    options knn._search_options := plan.options;
    raws knn._raw_scores[];
    unvoted knn._raw_scores[];
    raw knn._raw_scores;
BEGIN
    IF cross_fit IS NULL THEN
        RETURN knn._left_out_scores(plan, ids, points);
    END IF;
    raws := knn._left_out_scores(knn._judging_by(plan, cross_fit), ids, points);
    space.target := NULL;
    options.averages := false;
    plan.space := space;
    plan.options := options;
    unvoted := knn._left_out_scores(plan, ids, points);
    FOR place IN 1 .. cardinality(ids) LOOP
        raw := raws[place];
        raw.nearest := unvoted[place].nearest;
        raws[place] := raw;
    END LOOP;
    RETURN raws;
END $$;
