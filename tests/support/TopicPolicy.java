// A broker's create-topic policy, as managed services have. A topic's name chooses its rules, so
// that one broker can stand for many clusters:
//
//   max_SETTING_N_   refuses a value above N, or a negative one
//   no_SETTING_      refuses any value
//   need_SETTING_    refuses a topic that does not state it

import java.util.Map;
import java.util.regex.Pattern;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public final class TopicPolicy implements CreateTopicPolicy {
    private static final Pattern RULE = Pattern.compile("(max|no|need)_([a-z.]+)_(\\d*)");

    @Override
    public void validate(RequestMetadata request) {
        for (var rule = RULE.matcher(request.topic()); rule.find(); ) {
            String value = request.configs().get(rule.group(2));
            boolean isRefused = switch (rule.group(1)) {
                case "no" -> value != null;
                case "need" -> value == null;
                default -> value != null && (value.startsWith("-") || Long.parseLong(value) > Long.parseLong(rule.group(3)));
            };
            if (isRefused) {
                throw new PolicyViolationException("Your plan does not allow this topic.");
            }
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
