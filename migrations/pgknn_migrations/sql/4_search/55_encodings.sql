-- Encodings: a dataset's rows as float32 vectors, in a table of pgknn's own from which pgvector's operators pick candidates.
-- knn._design_encoding chooses the constants, and one function here applies them to stored rows and to queries.

-- The table has each measurable row's `id` and `partition` as text, `has_target`, `vector`, any `learned` one and any cell.
-- It uses none of the application's types and refers to none of its objects, so it blocks no DDL.
CREATE OR REPLACE FUNCTION knn._encoded_table(encoding uuid) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data.' || knn._internal_name('encoded', encoding);

CREATE OR REPLACE VIEW knn._readable_encodings WITH (security_barrier) AS
SELECT e.id, e.dataset, e.in_service, e AS encoding FROM knn._encodings e JOIN knn._datasets d ON d.uuid = e.dataset
WHERE has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)
    AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = d.relation), 'USAGE');
GRANT SELECT ON knn._readable_encodings TO PUBLIC;

-- The policy of every encoded table calls this, so it keeps its signature.
CREATE OR REPLACE FUNCTION knn._may_read_encoding(encoding uuid) RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM knn._readable_encodings WHERE id OPERATOR(pg_catalog.=) $1);
END $$;

-- Equal for spaces that give the same distances. A change to the SQL of any axis changes it too.
CREATE OR REPLACE FUNCTION knn._signature(space knn._space) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hash_array_extended(space.factors, hash_array_extended(
    CASE space.metric WHEN 'cosine' THEN space.centers ELSE '{}' END || space.p, hash_array_extended(
        space.numbers || space.vectors || space.categories || space.dims::text[] || concat(space.metric, space.learned), 0)));

-- Equal if a copy's other columns would be the same as well.
CREATE OR REPLACE FUNCTION knn._encoding_signature(space knn._space, is_copy boolean) RETURNS bigint LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN is_copy THEN hash_array_extended(ARRAY[space.id ->> 'name', space.target ->> 'stored', space.partition_column ->> 'stored'],
                                                  knn._signature(space))
            ELSE knn._signature(space) END;

-- {column: labels} for the enums among the features, the key and the partition, to notice a label renamed later.
CREATE OR REPLACE FUNCTION knn._encoded_enums(space knn._space) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT jsonb_object_agg(stored, labels)
        FROM unnest(ARRAY(SELECT col ->> 'stored' FROM unnest(space.features || space.partition_column) AS col)
                    || knn._key_columns(space.relation::regclass)) AS stored,
             knn._enum_labels(space.relation::regclass, stored) AS labels
        WHERE labels IS NOT NULL);

-- One of those columns of which a label has been renamed since, or null.
CREATE OR REPLACE FUNCTION knn._renamed_enum(enums jsonb, relation regclass) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (SELECT key FROM jsonb_each(enums) WHERE knn._renamed_labels(relation, key, knn._names(value)) IS NOT NULL LIMIT 1);
END $$;

-- The encoding in service, if it is for this space and the caller may read it.
CREATE OR REPLACE FUNCTION knn._current_encoding(dataset_id uuid, space knn._space) RETURNS knn._encodings
LANGUAGE plpgsql STABLE AS $$
DECLARE
    current knn._encodings := (SELECT encoding FROM knn._readable_encodings WHERE dataset = dataset_id AND in_service);
BEGIN
    IF current.id IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN current.signature = knn._encoding_signature(space, current.is_copy)
                     AND knn._renamed_enum(current.enums, space.relation::regclass) IS NULL THEN current END;
END $$;

-- Whether a search is quicker for measuring these rows than by the plain scan, as under a learned metric it always is.
CREATE OR REPLACE FUNCTION knn._is_bearable_tail(encoding knn._encodings, ids text[]) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN encoding.is_learned OR cardinality(ids) <= least(greatest(encoding.rows / 20, 1000), 5000);

-- The ids that a search must measure itself, since the encoded table may be wrong about them. Null if they are unknown,
-- or too many. Where there is no copy, only DDL matters.
CREATE OR REPLACE FUNCTION knn._tail(encoding knn._encodings, relation regclass) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids text[];
BEGIN
    IF NOT encoding.is_copy THEN
        RETURN CASE WHEN knn._ddl_fingerprint(relation) = split_part(encoding.mark, '/', 2) THEN '{}'::text[] END;
    END IF;
    ids := knn._ids_written_since(encoding.dataset, encoding.mark);
    RETURN CASE WHEN knn._is_bearable_tail(encoding, ids) THEN ids END;
END $$;

-- What a value of the n-th coded column is known by. Those are the categories, and under hamming the numbers after them.
CREATE OR REPLACE FUNCTION knn._category_code(category text, n int) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(hashtextextended(category COLLATE "C", n), n) & 9223372036854775807;

CREATE OR REPLACE FUNCTION knn._category_code(number float8, n int) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashfloat8extended(number, n) & 9223372036854775807;

-- A point's vector: its numbers and vector components, then one-hot axes for its categories, each centred and scaled.
-- Nothing here moves two points further apart, rounding aside: not the clamp, and not two values that share a spare axis.
-- Only an encoding that is too wide for pgvector does, as the sum of its blocks. Random signs make that a projection.
-- No value makes this fail. Factors lie within 1e-120 and 1e120, and a gap that could underflow is flushed to 0.
CREATE OR REPLACE FUNCTION knn._encode_point(encoding knn._encodings, point knn._point) RETURNS @vector@.vector
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 5000 AS $$
DECLARE
    axes float8[];
    centers float8[];
    factors float8[];
    scaled float8[];
    most float8;
    measured int;
    code bigint;
    encoded @vector@.vector;
BEGIN
    IF encoding.factors IS NULL THEN
        RETURN CASE WHEN encoding.operator <> '<=>' OR @vector@.vector_norm(point.vectors[1]) BETWEEN 1e-9 AND 1e9
                    THEN point.vectors[1] ELSE @vector@.l2_normalize(point.vectors[1]) END;
    END IF;
    axes := point.numbers;
    FOR i IN 1 .. cardinality(point.vectors) LOOP
        axes := axes || point.vectors[i]::real[]::float8[];
    END LOOP;
    IF encoding.spares <> '{}' THEN
        measured := cardinality(axes);
        axes := axes || array_fill(0::float8, ARRAY[cardinality(encoding.codes)]);
        FOR n IN 1 .. cardinality(encoding.spares) LOOP
            code := CASE WHEN n <= cardinality(point.categories) THEN knn._category_code(point.categories[n], n)
                         ELSE knn._category_code(point.numbers[n - cardinality(point.categories)], n) END;
            axes[measured + coalesce(array_position(encoding.codes, code), encoding.first_spare[n] + code % encoding.spares[n])] := 1;
        END LOOP;
    END IF;
    centers := encoding.centers;
    factors := encoding.factors;
    most := encoding.max_component;
    scaled := axes;
    FOR axis IN 1 .. cardinality(axes) LOOP
        scaled[axis] := greatest(-most, least(most, (axes[axis] - centers[axis] + 1e-160::float8 - 1e-160::float8) * factors[axis]));
    END LOOP;
    IF cardinality(scaled) > encoding.width THEN
        scaled := ARRAY(SELECT sum(value) FROM unnest(scaled) WITH ORDINALITY AS _ (value, axis)
                        GROUP BY axis % encoding.width ORDER BY axis % encoding.width);
    END IF;
    encoded := scaled;
    IF encoding.operator <> '<=>' THEN
        RETURN encoded;
    ELSIF cardinality(axes) = encoding.width AND @vector@.vector_norm(encoded) NOT BETWEEN 1e-20 AND most / 2 THEN
        RETURN knn._normalize(axes, centers, factors);  -- clamping or underflow would turn it
    END IF;
    RETURN @vector@.l2_normalize(encoded);
END $$;

-- How far rounding to float32 may move a distance from this query, beside its relative error. Each component is off by
-- at most 2^-24 of itself, and a row's length is at most the query's plus their distance.
CREATE OR REPLACE FUNCTION knn._rounding_slack(encoding knn._encodings, query @vector@.vector) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN encoding.operator = '<=>' THEN 2 * knn._float32_error(encoding.width)
            WHEN encoding.factors IS NULL THEN 1e-18
            ELSE 1e-18 + 2.4e-7 * @vector@.vector_norm(query) * CASE encoding.operator WHEN '<+>' THEN sqrt(encoding.width) ELSE 1 END END;

-- No row whose encoded distance is at least `distance` is truly nearer than this. Beyond 1e18 float32 squares overflow.
-- Under cosine a zero row lies at 1, and pgvector sorts it last.
CREATE OR REPLACE FUNCTION knn._least_distance(encoding knn._encodings, distance float8, slack float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (least(distance, CASE encoding.operator WHEN '<=>' THEN 1 ELSE 1e18::float8 END) * (1 - knn._float32_error(encoding.width)) - slack)
       * encoding.scale;
