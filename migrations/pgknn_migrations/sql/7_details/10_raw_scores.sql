-- What one search shows of a query, before any calibration. It mirrors engine/trust/raw_scores.py and engine/trust/outliers.py.

-- SQL for the rows that may be a point's neighbours, to follow FROM.
CREATE OR REPLACE FUNCTION knn._eligible_rows_sql(plan knn._search_plan, point knn._point) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN format('%s WHERE %s', (plan.space).relation, (plan.options).predicate) || CASE WHEN (plan.space).partition_column IS NULL THEN ''
        ELSE ' AND ' || knn._in_partitions_sql((plan.space).relation, (plan.space).partition_column, ARRAY[point.partition_key]) END;
END $$;

-- Their distinct labels.
CREATE OR REPLACE FUNCTION knn._eligible_labels(plan knn._search_plan, point knn._point) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    labels text[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT min(label) FROM (SELECT DISTINCT %s COLLATE "C" FROM %s) AS stored (label) GROUP BY knn._class_name($1, label))',
                   (plan.options).target_sql, knn._eligible_rows_sql(plan, point))
    INTO labels USING (plan.space).target;
    RETURN labels;
END $$;

-- Whether a value lies beyond its axis's range by two standard deviations, or for a date by that range's length.
CREATE OR REPLACE FUNCTION knn._is_far_out(col jsonb, summary jsonb, axis int, value float8) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN greatest(knn._statistic(summary, 'min', axis) - value, value - knn._statistic(summary, 'max', axis))
    > CASE WHEN col ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN knn._statistic(summary, 'max', axis) - knn._statistic(summary, 'min', axis)
           ELSE 2 * knn._statistic(summary, 'std', axis) END;

-- The features in which a point has a category that none of those rows has, or another number where all have one.
-- A learned metric may flatten a number that is far out, so under it that counts too.
-- A missing value is neither.
CREATE OR REPLACE FUNCTION knn._unseen_features(plan knn._search_plan, point knn._point) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := plan.space;
    statistics jsonb := plan.description #> '{fit,statistics}';
    eligible text := CASE WHEN space.categories <> '{}' THEN knn._eligible_rows_sql(plan, point) END;
    unseen text[] := '{}';
    tests text;
    number int := 0;
    category int := 0;
    col jsonb;
    summary jsonb;
BEGIN
    FOREACH col IN ARRAY space.features LOOP
        IF knn._feature_block(col) = 'numbers' THEN
            summary := statistics -> (col ->> 'name');
            FOR axis IN 0 .. knn._feature_width(col) - 1 LOOP
                number := number + 1;
                CONTINUE WHEN point.numbers[number] IS NULL OR col ->> 'name' = ANY (unseen);
                IF (CASE WHEN knn._varies(knn._statistic(summary, 'min', axis), knn._statistic(summary, 'max', axis))
                         THEN plan.settings ->> 'metric' = 'learned' AND knn._is_far_out(col, summary, axis, point.numbers[number])
                         ELSE knn._varies(point.numbers[number], knn._statistic(summary, 'min', axis)) IS NOT FALSE END) THEN
                    unseen := unseen || (col ->> 'name');
                END IF;
            END LOOP;
        ELSIF knn._feature_block(col) = 'categories' THEN
            category := category + 1;
            CONTINUE WHEN point.categories[category] IS NULL;
            tests := concat_ws(', ', tests, format('CASE WHEN NOT EXISTS (SELECT FROM %s AND (%s) COLLATE "C" = $1[%s]) THEN %L END',
                                                   eligible, space.categories[category], category, col ->> 'name'));
        END IF;
    END LOOP;
    IF tests IS NOT NULL THEN
        EXECUTE format('SELECT $2 || array_remove(ARRAY[%s], NULL)', tests) INTO unseen USING point.categories, unseen;
    END IF;
    RETURN unseen;
END $$;

-- For the Python client, whose `queries` have only the categories and any partition key.
CREATE OR REPLACE FUNCTION knn._unseen_categories(description jsonb, queries jsonb, leave_out text[], filter jsonb, voting boolean)
RETURNS TABLE (query int, feature text) LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 SET DateStyle = ISO AS $$
DECLARE
    plan knn._search_plan := knn._plan_search(description, 1, filter, true, voting);
    options knn._search_options := plan.options;
    space knn._space := plan.space;
BEGIN
    space.features := ARRAY(SELECT col FROM unnest(space.features) AS col WHERE knn._feature_block(col) = 'categories');
    plan.space := space;
    FOR n IN 0 .. jsonb_array_length(queries) - 1 LOOP
        plan.options := knn._leaving_out(space, options, leave_out[n + 1]);
        RETURN QUERY SELECT n, unnest(knn._unseen_features(plan, knn._encode_query(space, queries -> n, client_vectors => '{}')));
    END LOOP;
END $$;

-- Orders labels that are numbers or dates. It is null for the others, which go by their text.
CREATE OR REPLACE FUNCTION knn._label_order(target jsonb, label text) RETURNS numeric LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN target ->> 'type' IN ('integer', 'float') THEN label::numeric
            WHEN target ->> 'type' IN ('date', 'timestamp', 'timestamptz') THEN extract(epoch FROM label::timestamptz) END;

-- The vote of `voters`, and the soft vote of all `nearby` rows: a row at d weighs exp(-10 (d - nearest) / farthest).
CREATE OR REPLACE FUNCTION knn._class_scores(plan knn._search_plan, point knn._point, voters knn._candidate_row[],
                                             nearby knn._candidate_row[]) RETURNS knn._raw_scores
LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := knn._voting_space(plan, point);
    target_column jsonb := space.target;
    settings jsonb := plan.settings;
    k int := (plan.options).k;
    power float8 := CASE space.metric WHEN 'cosine' THEN 0.5 ELSE 1 END;  -- a squared length, where the others are lengths
    nearest float8 := nearby[1].distance ^ power;
    farthest float8 := nearby[cardinality(nearby)].distance ^ power;
    raw knn._raw_scores;
    own_share float8;
    own_soft_share float8;
    rows_found float8;
BEGIN
    SELECT array_agg(label ORDER BY score DESC, knn._label_order(target_column, label), label COLLATE "C"), array_agg(score ORDER BY score DESC),
           jsonb_object_agg(label, share) FILTER (WHERE share > 0),
           min(share) FILTER (WHERE place = 1), min(soft_share) FILTER (WHERE place = 1), least(sum(rows), @set_neighbors@)
    INTO raw.labels, raw.conformity, raw.shares, own_share, own_soft_share, rows_found
    FROM (
        SELECT coalesce(vote.label, soft.label) AS label, vote.place, vote.share, coalesce(soft.share, 0) AS soft_share, soft.rows,
               CASE vote.place WHEN 1 THEN @prediction_score@ ELSE coalesce(vote.share, 0) + @tie_break@ * coalesce(soft.share, 0) END AS score
        FROM knn._vote_shares(space, settings, voters, k) WITH ORDINALITY AS vote (label, share, place) FULL JOIN (
            SELECT knn._class_name(target_column, target) AS class, min(target COLLATE "C") COLLATE "default" AS label, sum(count) AS rows,
                   sum(weight) / sum(sum(weight)) OVER () AS share
            FROM (SELECT target, count, count * exp(-@soft_vote_decay@ * knn._safe_divide(abs(distance ^ power - nearest), farthest)) AS weight
                  FROM unnest(nearby)) weighted
            GROUP BY 1
        ) soft ON soft.class = knn._class_name(target_column, vote.label)
    ) classes;
    raw.prediction := raw.labels[1];
    IF settings -> 'class_weight' <> 'null' THEN  -- they tell what a miss costs, not how likely it is
        own_share := (SELECT share FROM knn._vote_shares(space, settings - 'class_weight', voters, k) WHERE label = raw.prediction);
    END IF;
    raw.support := (own_share + own_soft_share) / 2 * rows_found / (rows_found + 1);
    SELECT CASE WHEN settings ->> 'ties' = 'share' AND (tied > k OR tied = rows) THEN tied ELSE 0 END INTO raw.tied_rows
    FROM (SELECT sum(count) FILTER (WHERE distance <= knn._lookahead(nearby[1].distance)), sum(count) FROM unnest(nearby)) AS found (tied, rows);
    RETURN raw;
END $$;

-- The mean of `voters`, and the mean absolute deviation from it of all that were `listed`, in which the nearest count most.
CREATE OR REPLACE FUNCTION knn._value_scores(plan knn._search_plan, voters knn._candidate_row[], listed knn._candidate_row[])
RETURNS knn._raw_scores LANGUAGE plpgsql STABLE AS $$
DECLARE
    raw knn._raw_scores;
    mean float8 := knn._vote(plan.space, plan.settings, voters, plan.options);
BEGIN
    SELECT sum(abs(target::float8 - mean) * weight) / sum(weight), least(min(target::float8), mean) INTO raw.spread, raw.least_target
    FROM (SELECT target, cardinality(listed) + 1 - ordinality AS weight FROM unnest(listed) WITH ORDINALITY) weighted;
    raw.spread := CASE WHEN raw.spread * 1e12 > abs(mean) THEN raw.spread ELSE 0 END;
    IF plan.settings ->> 'metric' = 'learned' THEN  -- an adjusted target below 0 is no stored one
        raw.least_target := 0;
    END IF;
    raw.prediction := mean;
    RETURN raw;
END $$;

-- On all of the plan's features, whatever the point lacks. `k` is the call's, for knn._voters to check.
CREATE OR REPLACE FUNCTION knn._raw_scores_of(plan knn._search_plan, point knn._point, k int) RETURNS knn._raw_scores
LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options := plan.options;
    wider knn._search_options := options;
    wide_plan knn._search_plan := plan;
    nearby knn._candidate_row[];
    voters knn._candidate_row[];
    raw knn._raw_scores;
BEGIN
    wider.k := CASE WHEN (plan.space).target IS NULL THEN 1 WHEN options.averages THEN greatest(options.k + 5, @spread_neighbors@)
                    ELSE greatest(options.k, @set_neighbors@) END;
    wider.shares_ties := options.shares_ties AND NOT options.averages;  -- groups would hide the spread
    wide_plan.options := wider;
    nearby := knn._voters(wide_plan, point, CASE WHEN (plan.space).target IS NULL THEN 0 ELSE k END);
    IF cardinality(nearby) = 0 THEN
        RETURN raw;
    ELSIF (plan.space).target IS NOT NULL THEN
        voters := CASE
            -- An index may find other rows for a smaller k, and a tie may run past the end of a list.
            WHEN (plan.index).id IS NOT NULL OR wider.shares_ties <> options.shares_ties
                                                AND nearby[wider.k].distance <= knn._lookahead(nearby[options.k].distance)
                THEN knn._voters(plan, point, k)
            WHEN options.shares_ties THEN knn._select_neighbors(ARRAY(SELECT each FROM unnest(nearby) AS each ORDER BY each.distance), options)
            ELSE nearby[:options.k] END;
        raw := CASE WHEN options.averages THEN knn._value_scores(plan, voters, nearby) ELSE knn._class_scores(plan, point, voters, nearby) END;
    END IF;
    raw.nearest := nearby[1].distance;
    raw.unseen := knn._unseen_features(plan, point);
    raw.is_empty := point.vectors = '{}' AND array_remove(point.numbers, NULL) = '{}' AND array_remove(point.categories, NULL) = '{}';
    IF plan.description @? '$.options.text' THEN  -- a missing text has a vector too
        raw.is_empty := knn._gaps(plan.space, point) @> ARRAY(SELECT col ->> 'name' FROM unnest((plan.space).features) col WHERE NOT col ? 'companion_of');
    END IF;
    RETURN raw;
END $$;
